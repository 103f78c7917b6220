// SPDX-License-Identifier: GPL-2.0

#include <linux/bit_spinlock.h>
#include <linux/fdtable.h>
#include <linux/highmem.h>
#include <linux/kthread.h>
#include <linux/mm_inline.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/random.h>
#include <linux/ratelimit.h>
#include <linux/rwsem.h>
#include <linux/scatterlist.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/wait_bit.h>
#include <linux/workqueue.h>
#include <net/net_namespace.h>

void *rust_ext_kzalloc(size_t len, gfp_t gfp)
{
	return kzalloc(len, gfp);
}

struct page *rust_ext_alloc_page(gfp_t gfp)
{
	return alloc_page(gfp);
}

struct page *rust_ext_virt_to_page(const void *addr)
{
	return virt_to_page(addr);
}

void rust_ext_memcpy_from_page(char *to, struct page *page, size_t offset,
			       size_t len)
{
	memcpy_from_page(to, page, offset, len);
}

void rust_ext_memcpy_to_page(struct page *page, size_t offset, const char *from,
			     size_t len)
{
	memcpy_to_page(page, offset, from, len);
}

unsigned long rust_ext_page_to_pfn(struct page *page)
{
	return page_to_pfn(page);
}

size_t rust_ext_num_pages_contiguous(struct page **pages, size_t count)
{
	return num_pages_contiguous(pages, count);
}

/* Unlike sg_init_table(), this needs no count of the entries beforehand. */
void rust_ext_sg_init_page(struct scatterlist *sg, struct page *page,
			   unsigned int len, unsigned int offset)
{
	*sg = (struct scatterlist){};
	sg_set_page(sg, page, len, offset);
}

/* The same for whole pages, up to the first that another follows in memory. Returns their number. */
size_t rust_ext_sg_init_scattered(struct scatterlist *sg,
				  struct page *const *pages, size_t count)
{
	struct page *const *first = pages, *const *last = pages + count - 1;

	for (; pages < last && pages[1] != pages[0] + 1; pages++)
		rust_ext_sg_init_page(sg++, *pages, PAGE_SIZE, 0);
	return pages - first;
}

void rust_ext_sg_mark_end(struct scatterlist *sg)
{
	sg_mark_end(sg);
}

u64 rust_ext_sg_dma_address(struct scatterlist *sg)
{
	return sg_dma_address(sg);
}

unsigned int rust_ext_sg_dma_len(struct scatterlist *sg)
{
	return sg_dma_len(sg);
}

unsigned int rust_ext_memalloc_nofs_save(void)
{
	return memalloc_nofs_save();
}

unsigned int rust_ext_memalloc_noreclaim_save(void)
{
	return memalloc_noreclaim_save();
}

void rust_ext_memalloc_flags_restore(unsigned int flags)
{
	memalloc_flags_restore(flags);
}

void rust_ext_wait_for_zero(int *var)
{
	wait_var_event(var, !smp_load_acquire(var));
}

bool rust_ext_wait_for_zero_timeout(int *var, unsigned long timeout)
{
	return wait_var_event_timeout(var, !smp_load_acquire(var), timeout);
}

/* Any wake-up on the queue ends the sleep. Returns false if the task is being killed. */
bool rust_ext_sleep_on_bit_queue(struct wait_queue_head *queue,
				 unsigned long *word, int bit,
				 unsigned long *var, unsigned long value)
{
	DEFINE_WAIT(wait);

	prepare_to_wait(queue, &wait, TASK_KILLABLE | TASK_FREEZABLE);
	if (test_bit(bit, word) && READ_ONCE(*var) == value)
		schedule();
	finish_wait(queue, &wait);
	return !fatal_signal_pending(current);
}

bool rust_ext_should_stop_spinning(void)
{
	cpu_relax();
	return need_resched() || fatal_signal_pending(current);
}

void rust_ext_init_rwsem(struct rw_semaphore *sem)
{
	init_rwsem(sem);
}

void rust_ext_bit_spin_lock(int bit, unsigned long *word)
{
	bit_spin_lock(bit, word);
}

void rust_ext_bit_spin_unlock(int bit, unsigned long *word)
{
	bit_spin_unlock(bit, word);
}

void rust_ext_spin_lock(spinlock_t *lock)
{
	spin_lock(lock);
}

void rust_ext_spin_unlock(spinlock_t *lock)
{
	spin_unlock(lock);
}

void rust_ext_ratelimit_state_init(struct ratelimit_state *state, int interval,
				   int burst)
{
	ratelimit_state_init(state, interval, burst);
}

void rust_ext_init_work(struct work_struct *work, work_func_t func)
{
	INIT_WORK(work, func);
}

void rust_ext_init_delayed_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

bool rust_ext_delayed_work_pending(struct delayed_work *work)
{
	return delayed_work_pending(work);
}

/* The work of a local one runs in the same pool as that of ib_comp_wq. */
struct workqueue_struct *
rust_ext_alloc_reclaim_workqueue(const char *name, const char *suffix, bool local)
{
	unsigned int flags = local ? WQ_HIGHPRI | WQ_PERCPU : WQ_UNBOUND;

	return alloc_workqueue("%s_%s", WQ_MEM_RECLAIM | flags, 0, name, suffix);
}

void rust_ext_flush_workqueue(struct workqueue_struct *queue)
{
	flush_workqueue(queue);
}

int rust_ext_register_module_notifier(struct notifier_block *block)
{
	return register_module_notifier(block);
}

int rust_ext_unregister_module_notifier(struct notifier_block *block)
{
	return unregister_module_notifier(block);
}

unsigned long rust_ext_current_thread_function(void)
{
	return (unsigned long)kthread_func(current);
}

static long thread_function(void *unused)
{
	return rust_ext_current_thread_function();
}

/*
 * current_is_workqueue_rescuer() is not exported. The system's queues have no
 * rescuer, whose thread has another function than a worker's.
 */
unsigned long rust_ext_worker_thread_function(void)
{
	return work_on_cpu(raw_smp_processor_id(), thread_function, NULL);
}

void rust_ext_queue_new_work(struct workqueue_struct *queue,
			     struct work_struct *work, work_func_t func)
{
	INIT_WORK(work, func);
	queue_work(queue, work);
}

bool rust_ext_queue_long_work(struct work_struct *work)
{
	return queue_work(system_dfl_long_wq, work);
}

bool rust_ext_queue_long_delayed_work(struct delayed_work *work,
				      unsigned long delay)
{
	return queue_delayed_work(system_dfl_long_wq, work, delay);
}

void rust_ext___module_get(struct module *module)
{
	__module_get(module);
}

void rust_ext_module_put(struct module *module)
{
	module_put(module);
}

void rust_ext_wake_up_var(void *var)
{
	wake_up_var(var);
}

struct files_struct *rust_ext_current_files(void)
{
	return current->files;
}

char *rust_ext_file_path_in_fs(struct file *file, char *buffer, int len)
{
	return dentry_path_raw(file_dentry(file), buffer, len);
}

struct net *rust_ext_current_net(void)
{
	return current->nsproxy ? current->nsproxy->net_ns : NULL;
}

u64 rust_ext_net_cookie(const struct net *net)
{
	return net->net_cookie;
}

u64 rust_ext_get_random_u64(void)
{
	return get_random_u64();
}

bool rust_ext_current_is_worker(void)
{
	return current->flags & PF_WQ_WORKER;
}

void rust_ext_warn_unless_worker(void)
{
	WARN_ONCE(!rust_ext_current_is_worker(),
		  "xprtrdma_rust: a device command outside a kernel worker\n");
}

struct call_work {
	struct work_struct work;
	void (*function)(void *);
	void *data;
};

static void run_call_work(struct work_struct *work)
{
	struct call_work *call = container_of(work, struct call_work, work);

	call->function(call->data);
}

/* Like work_on_cpu(), but on whichever CPU is free. */
void rust_ext_work_on_any_cpu(void (*function)(void *), void *data)
{
	struct call_work call = { .function = function, .data = data };

	INIT_WORK_ONSTACK(&call.work, run_call_work);
	queue_work(system_dfl_wq, &call.work);
	flush_work(&call.work);
	destroy_work_on_stack(&call.work);
}
