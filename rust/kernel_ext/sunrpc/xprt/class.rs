// SPDX-License-Identifier: GPL-2.0

//! Registering a kind of transport.

use super::{
    sched::Workqueues,
    Xprt, //
};
use crate::{
    bindings,
    rpcrdma::loan::BufRefCount,
    static_arc::StaticArc,
    sunrpc::Transport, //
};
use core::mem::offset_of;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc, //
    },
    types::Opaque, //
};

#[repr(C)]
pub(in crate::sunrpc) struct RawClass {
    class: bindings::xprt_class,
    /// The class's flexible array, which an empty string ends.
    netids: [*const c_char; 3],
}

static_assert!(offset_of!(bindings::xprt_class, netid) == offset_of!(RawClass, netids));

impl RawClass {
    pub(in crate::sunrpc) fn fill(
        &mut self,
        module: &'static ThisModule,
        ident: c_int,
        name: &CStr,
        [netid4, netid6]: [&'static CStr; 2],
        setup: unsafe extern "C" fn(*mut bindings::xprt_create) -> *mut bindings::rpc_xprt,
    ) -> Result {
        let name = name.to_bytes_with_nul();
        (self.class.name.get_mut(..name.len()).ok_or(EINVAL)?).copy_from_slice(name);
        self.class.ident = ident;
        self.class.setup = Some(setup);
        self.class.owner = module.as_ptr().cast();
        self.netids = [netid4, netid6, c""].map(CStr::as_char_ptr);
        Ok(())
    }
}

/// The storage of an `xprt_class`. It is a static because transports point to it, and because
/// SUNRPC's `setup` call carries no context.
///
/// # Invariants
///
/// - Whoever has set `is_taken` owns `raw` and `workqueues` until it clears that.
/// - `workqueues` is initialised from before `shared` is set until `transports` has been waited for.
#[doc(alias = "xprt_class")]
pub struct Class<T: Transport> {
    raw: Opaque<RawClass>,
    workqueues: Opaque<Pin<KBox<Workqueues>>>,
    shared: StaticArc<T::Shared>,
    transports: BufRefCount,
    is_taken: AtomicFlag,
}

// SAFETY: The invariants order all access to `raw` and `workqueues`, and `T::Shared` is `Send` and `Sync`.
unsafe impl<T: Transport> Sync for Class<T> {}

impl<T: Transport> Class<T> {
    /// A class that is not registered.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        // INVARIANT: It is not taken, and `shared` is empty.
        Self {
            raw: Opaque::zeroed(),
            workqueues: Opaque::uninit(),
            shared: StaticArc::empty(),
            transports: BufRefCount::new(),
            is_taken: AtomicFlag::new(false),
        }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::xprt_class {
        self.raw.get().cast()
    }

    /// # Safety
    ///
    /// A transport of the class must exist while the result is used.
    #[inline]
    pub(super) unsafe fn workqueues(&self) -> &Workqueues {
        // SAFETY: It is initialised by the invariants, as that transport has a loan of `transports`.
        unsafe { &*self.workqueues.get() }
    }

    /// # Safety
    ///
    /// The caller must have taken the class and initialised `workqueues`, and it must not be
    /// registered.
    unsafe fn give_up(&self) {
        self.shared.set(None);
        self.transports.wait();
        // SAFETY: The queues are ours, and no transport is left or can be made.
        unsafe { self.workqueues.get().drop_in_place() };
        self.is_taken.store(false, Release);
    }
}

/// Offers `T` to SUNRPC until it is dropped. Each transport keeps the module loaded.
#[doc(alias = "xprt_register_transport")]
pub struct Registration<T: Transport>(&'static Class<T>);

impl<T: Transport> Registration<T> {
    /// Registers the class. Fails with `EEXIST` if another one has its identifier.
    pub fn new(module: &'static ThisModule, shared: Arc<T::Shared>) -> Result<Self> {
        let (class, workqueues) = (T::class(), Workqueues::new(T::NAME)?);
        if class.is_taken.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: We have taken the class, and `shared` is still empty.
        unsafe { class.workqueues.get().write(workqueues) };
        class.shared.set(Some(shared));

        let raw = class.raw.get();
        // SAFETY: We have taken the class, so `raw` is ours by the invariants. It is not registered.
        let raw = unsafe { &mut *raw };
        let filled = raw.fill(module, T::IDENT, T::NAME, T::NETIDS, setup::<T>);
        // SAFETY: The class is filled in. It is a static, as is all that it points to.
        let register = |()| to_result(unsafe { bindings::xprt_register_transport(class.as_raw()) });
        let registered = filled.and_then(register);
        // SAFETY: We have taken the class, and it is not registered.
        registered.inspect_err(|_| unsafe { class.give_up() })?;
        Ok(Self(class))
    }
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The class is registered.
        unsafe { bindings::xprt_unregister_transport(self.0.as_raw()) };
        // SAFETY: `new` has taken the class, which is no longer registered.
        unsafe { self.0.give_up() };
    }
}

/// # Safety
///
/// `arguments` must be valid, and the caller must hold a reference to the class's module.
unsafe extern "C" fn setup<T: Transport>(
    arguments: *mut bindings::xprt_create,
) -> *mut bindings::rpc_xprt {
    let class = T::class();
    // Before `shared` is looked at, so that `give_up` cannot miss it.
    // SAFETY: The class is a static.
    let loan = unsafe { class.transports.lend() };
    let Some(shared) = class.shared.get() else {
        return EIO.to_ptr();
    };
    // SAFETY: The contract is the same, and SUNRPC calls this only once the class is registered.
    unsafe { Xprt::<T>::create(&*arguments, class, &shared, loan) }.unwrap_or_else(Error::to_ptr)
}
