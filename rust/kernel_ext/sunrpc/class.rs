// SPDX-License-Identifier: GPL-2.0

//! Registering a kind of transport.

use super::{xprt::Xprt, Transport};
use crate::bindings;
use core::{cell::UnsafeCell, mem::offset_of};
use kernel::{error::to_result, prelude::*, sync::Arc, types::Opaque};

#[repr(C)]
struct RawClass {
    class: bindings::xprt_class,
    /// The class's flexible array, which an empty string ends.
    netids: [*const c_char; 3],
}

static_assert!(offset_of!(bindings::xprt_class, netid) == offset_of!(RawClass, netids));

/// The storage of an `xprt_class`. It is a static because transports point to it, and because
/// SUNRPC's `setup` call carries no context.
///
/// # Invariants
///
/// Bit 0 of `lock` guards `shared`. Whoever has changed `shared` to `Some` owns `raw` until it
/// changes it back.
pub struct Class<T: Transport> {
    raw: Opaque<RawClass>,
    lock: UnsafeCell<c_ulong>,
    shared: UnsafeCell<Option<Arc<T::Shared>>>,
}

// SAFETY: The invariants order all access to the cells, and `T::Shared` is `Send` and `Sync`.
unsafe impl<T: Transport> Sync for Class<T> {}

impl<T: Transport> Class<T> {
    /// A class that is not registered.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            raw: Opaque::zeroed(),
            lock: UnsafeCell::new(0),
            shared: UnsafeCell::new(None),
        }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::xprt_class {
        self.raw.get().cast()
    }

    fn with_shared<R>(&self, f: impl FnOnce(&mut Option<Arc<T::Shared>>) -> R) -> R {
        // SAFETY: The lock word is valid, and `shared` is used only while its bit is held.
        unsafe {
            bindings::bit_spin_lock(0, self.lock.get());
            let result = f(&mut *self.shared.get());
            bindings::bit_spin_unlock(0, self.lock.get());
            result
        }
    }
}

/// Offers `T` to SUNRPC until it is dropped. Each transport keeps the module loaded.
pub struct Registration<T: Transport>(&'static Class<T>);

impl<T: Transport> Registration<T> {
    /// Registers the class. Fails with `EEXIST` if another one has its identifier.
    pub fn new(module: &'static ThisModule, shared: Arc<T::Shared>) -> Result<Self> {
        let mut name = [0; 32];
        let text = T::NAME.to_bytes_with_nul();
        name.get_mut(..text.len())
            .ok_or(EINVAL)?
            .copy_from_slice(text);

        let class = T::class();
        let mut shared = Some(shared);
        class.with_shared(|current| {
            if current.is_none() {
                *current = shared.take();
            }
        });
        if shared.is_some() {
            return Err(EBUSY);
        }

        let raw = class.raw.get();
        // SAFETY: We have set `shared`, so `raw` is ours, and it is a static. All that it points to
        // is static too.
        let status = unsafe {
            (*raw).class.ident = T::IDENT;
            (*raw).class.setup = Some(setup::<T>);
            (*raw).class.owner = module.as_ptr().cast();
            (*raw).class.name = name;
            (*raw).netids = [T::NETIDS[0], T::NETIDS[1], c""].map(CStr::as_char_ptr);
            bindings::xprt_register_transport(class.as_raw())
        };
        to_result(status).inspect_err(|_| drop(class.with_shared(Option::take)))?;
        Ok(Self(class))
    }
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The class is registered.
        unsafe { bindings::xprt_unregister_transport(self.0.as_raw()) };
        drop(self.0.with_shared(Option::take));
    }
}

/// # Safety
///
/// `arguments` must be valid, and the caller must hold a reference to the class's module.
unsafe extern "C" fn setup<T: Transport>(
    arguments: *mut bindings::xprt_create,
) -> *mut bindings::rpc_xprt {
    let class = T::class();
    let Some(shared) = class.with_shared(|shared| shared.clone()) else {
        return EIO.to_ptr();
    };
    // SAFETY: The contract is the same, and SUNRPC calls this only once the class is registered.
    unsafe { Xprt::<T>::create(&*arguments, class, &shared) }.unwrap_or_else(Error::to_ptr)
}
