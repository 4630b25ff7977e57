package embedded

import "syscall"

// releasePages unmaps the file's pages, which stay in the system's cache. If
// not, every page ever read would count as this process's memory.
func releasePages(start uintptr, size int64) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, uintptr(size), syscall.MADV_DONTNEED)
}
