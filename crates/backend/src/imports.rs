//! Redirects the functions that a loaded ELF library imports, by rewriting its global offset table.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Release};
use std::{io, ptr, slice};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use nereid_status::{Error, Result};
use parking_lot::Mutex;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// `GLOB_DAT` and `JUMP_SLOT`, the relocations that fill the table.
const TABLE_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

/// `Elf64_Rela`, on a little-endian machine.
#[repr(C)]
struct ElfRelocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    _addend: isize,
}

struct LoadedElfSegments {
    path: CString,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

static REDIRECTED: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());

/// Acts once on each loaded library whose file name starts with one of `prefixes`, which then stays loaded.
///
/// # Safety
/// Each replacement can be called in place of the function that it is listed with, at any time and on any thread.
pub(crate) unsafe fn redirect_imports(prefixes: &[&str], functions: &[(&CStr, *const ())]) -> Result<()> {
    let mut redirected = REDIRECTED.lock();
    let is_wanted = |library: &LoadedElfSegments| {
        let name = library.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes())) && !redirected.contains(&library.path)
    };
    // `dlopen` waits for any thread that is still relocating the library, and keeps the library from being unloaded.
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: with these flags the call loads nothing.
    let pin = |path: &CString| !unsafe { libc::dlopen(path.as_ptr(), flags) }.is_null();
    let pinned: Vec<_> = loaded().into_iter().filter(is_wanted).map(|library| library.path).filter(pin).collect();
    for library in loaded().into_iter().filter(|library| pinned.contains(&library.path)) {
        // SAFETY: the library is fully loaded and pinned, and the caller is responsible for the replacements.
        unsafe { library.redirect(functions) }
            .map_err(|error| Error::unavailable(format!("cannot bound the memory of {:?}: {error}", library.path)))?;
        redirected.insert(library.path);
    }
    Ok(())
}

fn loaded() -> Vec<LoadedElfSegments> {
    unsafe extern "C" fn add(info: *mut dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader describes one library for the length of this call, and passes the list back.
        unsafe {
            let info = &*info;
            let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).to_vec();
            let path = CStr::from_ptr(info.dlpi_name).into();
            (*list.cast::<Vec<LoadedElfSegments>>()).push(LoadedElfSegments {
                path,
                base: info.dlpi_addr as usize,
                segments,
            });
        }
        0
    }
    let mut list = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), ptr::from_mut(&mut list).cast()) };
    list
}

impl LoadedElfSegments {
    /// The start and end address of the library's segment of this kind.
    fn segment(&self, kind: u32) -> Option<(usize, usize)> {
        let segment = self.segments.iter().find(|segment| segment.p_type == kind)?;
        let start = self.base + segment.p_vaddr as usize;
        Some((start, start + segment.p_memsz as usize))
    }

    /// # Safety
    /// As for [`redirect_imports`], and the library is relocated and stays loaded.
    unsafe fn redirect(&self, functions: &[(&CStr, *const ())]) -> io::Result<()> {
        let Some((start, end)) = self.segment(libc::PT_DYNAMIC) else { return Ok(()) };
        // SAFETY: the segment is a list of tags, each with a value.
        let tags =
            unsafe { slice::from_raw_parts(start as *const [usize; 2], (end - start) / size_of::<[usize; 2]>()) };
        let value = |tag| tags.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1]);
        // Some loaders make these addresses absolute, and some do not.
        let address = |tag| value(tag).map(|at| if at < self.base { self.base + at } else { at });
        let (Some(symbols), Some(names)) = (address(DT_SYMTAB), address(DT_STRTAB)) else { return Ok(()) };
        for (table, size) in [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)] {
            let (Some(table), Some(size)) = (address(table), value(size)) else { continue };
            // SAFETY: the loader has followed the same tables, to the same symbols, names and slots.
            unsafe {
                let relocations =
                    slice::from_raw_parts(table as *const ElfRelocation, size / size_of::<ElfRelocation>());
                for relocation in relocations.iter().filter(|it| TABLE_RELOCATIONS.contains(&it.kind)) {
                    let symbol = &*(symbols as *const Elf64_Sym).add(relocation.symbol as usize);
                    let name = CStr::from_ptr((names as *const c_char).add(symbol.st_name as usize));
                    let is_import = symbol.st_shndx == 0;
                    if let Some((_, function)) = functions.iter().find(|it| is_import && it.0 == name) {
                        self.write(self.base + relocation.offset, function.addr())?;
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// `slot` is in this library's table, and `function` fits it.
    unsafe fn write(&self, slot: usize, function: usize) -> io::Result<()> {
        // SAFETY: the page is the table's, and stays readable. Other threads see the old function or the new.
        unsafe {
            let page_size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = |address: usize| address - address % page_size;
            let is_read_only =
                self.segment(libc::PT_GNU_RELRO).is_some_and(|(start, end)| (page(start)..page(end)).contains(&slot));
            let protect = |access| {
                if is_read_only && libc::mprotect(page(slot) as _, page_size, access) != 0 {
                    Err(io::Error::last_os_error())
                } else {
                    Ok(())
                }
            };
            protect(libc::PROT_READ | libc::PROT_WRITE)?;
            AtomicUsize::from_ptr(slot as *mut usize).store(function, Release);
            protect(libc::PROT_READ)
        }
    }
}
