// SPDX-License-Identifier: GPL-2.0

//! A model of SUNRPC for a hard mount (`clnt.c`, `xprt.c`): tasks, the transport lock, the window and
//! the backlog. It includes what `kernel_ext::sunrpc` adds: claims and loans.

use crate::{
    driver::SendError,
    rules::Outcome,
    world::{Call, Slot, World, CALLS},
};

/// `RPC_CWNDSCALE`.
pub const ONE_CALL: u32 = 256;

/// What a task does next, or where it sleeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Step {
    #[default]
    Unborn,
    InBacklog,
    Encode,
    TakeLock,
    AwaitLock,
    AwaitConnection,
    /// It has the lock, and a pin on the first request in the queue, which need not be its own.
    Transmit(Call),
    /// It has the lock, though its call is out already.
    BeginWait,
    AwaitReply,
    Release,
    Recall,
    AwaitLoan,
    Done,
}

impl Step {
    pub fn heeds_signals(self) -> bool {
        use Step::*;
        matches!(
            self,
            InBacklog | Encode | TakeLock | AwaitLock | AwaitConnection | BeginWait | AwaitReply
        )
    }
}

/// Who has `XPRT_LOCKED`.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub enum Holder {
    #[default]
    Nobody,
    Task(Call),
    Connect,
    CloseQueued,
    Close,
}

#[derive(Clone, Copy, Default, Hash)]
pub struct Task {
    pub step: Step,
    pub slot: Option<Slot>,
    /// `rq_cong`.
    pub has_credit: bool,
    /// Whether it is on the receive queue, and was sent since the connect cookie last changed.
    pub in_flight: bool,
    /// Whether a reply pins it.
    pub claimed: bool,
    pub answered: bool,
    /// Whether regions hold a loan of its memory.
    pub lent: bool,
}

#[derive(Clone, Default, Hash)]
pub struct Sunrpc {
    pub tasks: [Task; CALLS],
    pub lock: Holder,
    pub cwnd: u32,
    pub cong: u32,
    pub cwnd_wait: bool,
    pub write_space_wait: bool,
    connected: bool,
    close_wait: bool,
    backlog: Vec<Call>,
    sending: Vec<Call>,
    xmit_queue: Vec<Call>,
}

impl Sunrpc {
    pub fn new() -> Self {
        Self {
            cwnd: ONE_CALL,
            ..Self::default()
        }
    }

    fn is_pinned(&self, call: Call) -> bool {
        let transmits = |task: &Task| task.step == Step::Transmit(call);
        self.tasks[call].claimed || self.tasks.iter().any(transmits)
    }

    fn wake(&mut self, call: Call, next: Step) {
        self.backlog.retain(|&other| other != call);
        self.sending.retain(|&other| other != call);
        self.tasks[call].step = next;
    }

    fn wake_pending(&mut self) {
        for task in &mut self.tasks {
            match task.step {
                Step::AwaitConnection => task.step = Step::TakeLock,
                Step::AwaitReply => task.step = Step::Encode,
                _ => {}
            }
        }
    }

    pub fn signal(&mut self, call: Call) {
        self.wake(call, Step::Release);
    }

    /// `xprt_wake_up_backlog`.
    pub fn offer_slot(&mut self, slot: Slot) -> Option<Slot> {
        let Some(&call) = self.backlog.first() else {
            return Some(slot);
        };
        self.tasks[call].slot = Some(slot);
        self.wake(call, Step::Encode);
        None
    }

    /// `__xprt_lock_write_next`.
    fn pass_lock(&mut self) {
        if self.lock == Holder::Nobody && !self.write_space_wait {
            if let Some(&call) = self.sending.first() {
                self.lock = Holder::Task(call);
                self.wake(call, Step::TakeLock);
            }
        }
    }

    /// `__xprt_lock_write_next_cong`.
    fn pass_lock_if_window_is_open(&mut self) {
        if !self.cwnd_wait {
            self.pass_lock();
        }
    }

    pub fn lock_is_free(&self) -> bool {
        self.lock == Holder::Nobody && !self.write_space_wait && !self.cwnd_wait
    }

    pub fn hand_lock_late(&mut self, call: Call) {
        self.lock = Holder::Task(call);
        self.tasks[call].step = Step::BeginWait;
    }

    /// `xprt_reserve_xprt_cong`.
    fn take_lock(&mut self, call: Call) -> bool {
        if self.lock_is_free() {
            self.lock = Holder::Task(call);
        }
        self.lock == Holder::Task(call)
    }

    /// `xprt_release_xprt_cong`.
    fn unlock(&mut self) {
        self.lock = match self.close_wait {
            true => Holder::CloseQueued,
            false => Holder::Nobody,
        };
        self.pass_lock_if_window_is_open();
    }

    /// `xprt_request_get_cong`.
    pub fn take_credit(&mut self, call: Call) -> bool {
        if !self.tasks[call].has_credit {
            if self.cong >= self.cwnd {
                self.cwnd_wait = true;
                return false;
            }
            self.tasks[call].has_credit = true;
            self.cong += ONE_CALL;
        }
        true
    }

    /// `xprt_release_rqst_cong`.
    pub fn release_credit(&mut self, call: Call) {
        if std::mem::take(&mut self.tasks[call].has_credit) {
            self.cong = self.cong.wrapping_sub(ONE_CALL);
            self.cwnd_wait &= self.cong >= self.cwnd;
            self.pass_lock_if_window_is_open();
        }
    }

    /// `Locked::reset_window`.
    pub fn reset_window(&mut self, window: u32) {
        for task in &mut self.tasks {
            task.has_credit = false;
        }
        (self.cong, self.cwnd) = (0, window);
    }

    /// `xprt_write_space`.
    pub fn room_available(&mut self) {
        if std::mem::take(&mut self.write_space_wait) {
            self.pass_lock();
        }
    }

    /// `Xprt::claim`.
    pub fn claim(&mut self, call: Call) -> Option<Slot> {
        let task = &mut self.tasks[call];
        let free_to_claim = task.in_flight && !task.claimed;
        task.claimed |= free_to_claim;
        task.slot.filter(|_| free_to_claim)
    }

    /// `xprt_complete_rqst`.
    pub fn complete(&mut self, call: Call) {
        let task = &mut self.tasks[call];
        (task.in_flight, task.answered) = (false, true);
        if task.step == Step::AwaitReply {
            task.step = Step::Release;
        }
    }

    /// `xprt_force_disconnect`.
    pub fn force_disconnect(&mut self) {
        self.close_wait = true;
        if self.lock == Holder::Nobody {
            self.lock = Holder::CloseQueued;
        }
    }

    /// `xprt_autoclose`, up to the transport's `close`.
    pub fn close_begins(&mut self) {
        (self.lock, self.close_wait) = (Holder::Close, false);
        for task in &mut self.tasks {
            task.in_flight = false;
        }
    }

    /// `xprt_disconnect_done`, and the rest of `xprt_autoclose`.
    pub fn close_done(&mut self) {
        (self.connected, self.write_space_wait, self.cwnd_wait) = (false, false, false);
        self.wake_pending();
        self.unlock();
    }

    /// The end of `connect_work`.
    pub fn connect_done(&mut self) {
        self.connected = true;
        self.wake_pending();
        self.unlock();
    }

    /// `call_transmit`, or `call_connect`.
    fn begin_transmit(&mut self, call: Call) {
        if !self.take_lock(call) {
            self.sending.push(call);
            self.tasks[call].step = Step::AwaitLock;
        } else if !self.connected {
            self.lock = Holder::Connect;
            self.tasks[call].step = Step::AwaitConnection;
        } else {
            self.transmit_next(call);
        }
    }

    /// The top of the loop in `xprt_transmit`.
    fn transmit_next(&mut self, call: Call) {
        match self.xmit_queue.first() {
            Some(&next) if !self.close_wait && !self.tasks[call].answered => {
                self.tasks[call].step = Step::Transmit(next);
            }
            _ => self.end_transmit(call),
        }
    }

    /// `xprt_end_transmit` and `call_transmit_status`.
    fn end_transmit(&mut self, call: Call) {
        self.unlock();
        self.tasks[call].step = match (self.xmit_queue.contains(&call), self.tasks[call].answered) {
            (true, _) => Step::TakeLock,
            (false, false) => Step::AwaitReply,
            (false, true) => Step::Release,
        };
    }

    /// `call_encode`. It queues a request that has a credit first, but that changes nothing here:
    /// such a request is encoded again only during a close, which takes its credit.
    fn encode(&mut self, call: Call) {
        self.xmit_queue.push(call);
        self.tasks[call].answered = false;
        self.tasks[call].step = Step::TakeLock;
    }

    /// `xprt_release`, up to `buf_free`.
    fn dequeue(&mut self, call: Call) {
        self.xmit_queue.retain(|&other| other != call);
        self.tasks[call].in_flight = false;
        if self.lock == Holder::Task(call) {
            self.unlock();
        }
        self.release_credit(call);
    }
}

impl World {
    pub fn start(&mut self, call: Call) {
        self.rpc.tasks[call].slot = self.transport.pool.pop();
        self.rpc.tasks[call].step = match self.rpc.tasks[call].slot {
            Some(_) => Step::Encode,
            None => {
                self.rpc.backlog.push(call);
                Step::InBacklog
            }
        };
    }

    pub fn can_run(&self, call: Call) -> bool {
        match self.rpc.tasks[call].step {
            Step::TakeLock | Step::Transmit(_) | Step::BeginWait | Step::Recall => true,
            Step::Encode | Step::Release => !self.rpc.is_pinned(call),
            Step::AwaitLoan => !self.rpc.tasks[call].lent,
            _ => false,
        }
    }

    pub fn run(&mut self, call: Call, step: Step) -> Outcome {
        match step {
            Step::Encode => self.rpc.encode(call),
            Step::TakeLock => self.rpc.begin_transmit(call),
            Step::Transmit(next) => return self.transmit(call, next),
            Step::BeginWait if self.rpc.tasks[call].answered => self.rpc.wake(call, Step::Release),
            // `Operations::wait_for_reply` gives the lock up.
            Step::BeginWait => self.rpc.end_transmit(call),
            Step::Release => {
                self.rpc.dequeue(call);
                if !self.rpc.tasks[call].lent {
                    return self.exit(call);
                }
                self.rpc.tasks[call].step = Step::Recall;
            }
            Step::Recall => {
                self.rpc.tasks[call].step = Step::AwaitLoan;
                return self.recall(self.rpc.tasks[call].slot.unwrap());
            }
            Step::AwaitLoan => return self.exit(call),
            step => unreachable!("{step:?} cannot run"),
        }
        Ok(())
    }

    /// `xprt_request_transmit`.
    fn transmit(&mut self, sender: Call, call: Call) -> Outcome {
        match self.send_call(call) {
            Ok(()) => {
                self.rpc.xmit_queue.remove(0);
                if call != sender && self.rpc.tasks[call].step != Step::Release {
                    self.rpc.wake(call, Step::AwaitReply);
                }
                self.rpc.transmit_next(sender);
            }
            Err(SendError::Later) => self.rpc.end_transmit(sender),
            Err(SendError::Broke(violation)) => return Err(violation),
        }
        Ok(())
    }

    /// The rest of `xprt_release`, after which the task's pages are its caller's again.
    fn exit(&mut self, call: Call) -> Outcome {
        self.check_pages_are_safe(call)?;
        let task = std::mem::take(&mut self.rpc.tasks[call]);
        self.rpc.tasks[call].step = Step::Done;
        if let Some(slot) = task.slot {
            self.free_slot(slot);
        }
        Ok(())
    }
}
