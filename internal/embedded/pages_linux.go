package embedded

import "syscall"

// releasePages drops the file's pages from this process's memory, though they stay
// in the system's cache. Otherwise every page ever read would count as its memory.
func releasePages(start uintptr, size int64) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, uintptr(size), syscall.MADV_DONTNEED)
}
