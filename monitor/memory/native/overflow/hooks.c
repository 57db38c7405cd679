/* The replacements of the C library's memory calls. Each takes the lock itself, and fails only where the kernel does. */
#include "overflow.h"
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* Allocators ask for more than this at a time. Smaller mappings are for code, guards and the like. */
static const size_t LEAST_BYTES = 64 << 10;
static const int PLAIN_FLAGS = MAP_TYPE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_POPULATE;

static bool is_private_file(const struct region *r) { return r->kind == OVERFLOWED || r->kind == FROZEN; }

static bool has_private_file(uintptr_t start, uintptr_t end) {
    EACH_WITHIN(r, start, end) if (is_private_file(r)) return true;
    return false;
}

static bool is_private_memory(uintptr_t start, uintptr_t end) {
    EACH_WITHIN(r, start, end) {
        if (r->start > start || r->kind > FROZEN || r->protection != READ_WRITE) return false;
        start = r->end;
    }
    return start >= end;
}

static bool is_on_disk(int fd) {
    struct stat file;
    struct statfs system;
    return !fstat(fd, &file) && S_ISREG(file.st_mode) && !fstatfs(fd, &system) && system.f_type != TMPFS_MAGIC;
}

static uintptr_t map_anonymous(uintptr_t at, size_t size, int protection, int flags, bool growing) {
    bool shared = (flags & MAP_TYPE) != MAP_PRIVATE, eligible = protection == READ_WRITE && size >= LEAST_BYTES;
    /* A reservation is moved later by pausing the process, and the first process of a container cannot be paused. */
    bool reservation = eligible && flags & MAP_NORESERVE && !shared && !is_tight() && getpid() != 1;
    bool too_large = eligible && !reservation && !fits(size), overflows = too_large && may_overflow();
    uintptr_t block = FAILED;
    if (overflows && !at && !shared && size < (growing ? MIB : HUGE_PAGE)) block = take_from_slab(size);
    if (block != FAILED) return block;
    /* The kernel still chooses the address, and refuses what it always would. */
    if ((block = kernel_mmap(at, size, protection, overflows ? flags & ~MAP_POPULATE : flags, -1, 0)) == FAILED) return block;
    if (overflows && overflow_blank(block, block + size, shared ? SHMEM_OVERFLOW : OVERFLOWED, growing || shared)) return block;
    /* Fresh small pages take several times as long. The block is counted in full, so a huge page adds nothing. */
    if (eligible && !reservation && !too_large && settings.limit_bytes && size >= 2 * HUGE_PAGE) syscall(SYS_madvise, block, size, MADV_HUGEPAGE);
    enum kind kind = shared ? SHMEM : reservation || too_large ? RESERVED : ANONYMOUS;
    remember((struct region){block, block + size, kind, protection, NULL, 0});
    return block;
}

static uintptr_t map_other(uintptr_t at, size_t size, int protection, int flags, int fd, off_t offset) {
    uintptr_t block = kernel_mmap(at, size, protection, flags, fd, offset);
    if (block == FAILED) return block;
    bool unchanged = (flags & MAP_TYPE) == MAP_SHARED || protection == PROT_READ;
    forget(block, block + size);
    if (flags & MAP_ANONYMOUS ? flags & MAP_STACK : size >= HUGE_PAGE && unchanged && is_on_disk(fd))
        remember((struct region){block, block + size, flags & MAP_ANONYMOUS ? STACK : USER_FILE, protection, NULL, 0});
    return block;
}

void *hook_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    if (!size || size > SIZE_MAX / 2 || !lock()) return (void *)kernel_mmap((uintptr_t)at, size, protection, flags, fd, offset);
    int error = errno;
    size = ROUND_UP(size, PAGE);
    uintptr_t block = flags & MAP_ANONYMOUS && !(flags & ~PLAIN_FLAGS) && !offset
                          ? map_anonymous((uintptr_t)at, size, protection, flags, false)
                          : map_other((uintptr_t)at, size, protection, flags, fd, offset);
    unlock();
    if (block != FAILED) errno = error;
    return (void *)block;
}

/* False if the kernel is going to refuse the range, or if the lock cannot be had. */
static bool lock_range(void *at, size_t size, uintptr_t *start, uintptr_t *end) {
    *start = (uintptr_t)at, *end = *start + ROUND_UP(size, PAGE);
    return *start % PAGE == 0 && *start < *end && *end < (uintptr_t)1 << 57 && lock();
}

int hook_munmap(void *at, size_t size) {
    uintptr_t start, end;
    if (lock_range(at, size, &start, &end)) {
        int error = errno;
        if (size >= HUGE_PAGE && has_private_file(start, end)) measure(); /* for the peak */
        forget(start, end);
        unlock();
        errno = error;
    }
    return syscall(SYS_munmap, at, size);
}

/* Heaps grow by mprotect on a PROT_NONE mapping. glibc's grow a page at a time, which is too slow on a file, so small
 * steps are rounded up to a huge page. */
static bool overflow_commit(uintptr_t start, uintptr_t end) {
    struct region r = *region_after(start);
    if (r.start > start || r.end < end) return false;
    if (is_private_file(&r) && r.protection == READ_WRITE) return true;
    if (r.kind != ANONYMOUS || r.protection != PROT_NONE || fits(end - start) || !may_overflow()) return false;
    return overflow_copy(start, end - start < LEAST_BYTES ? MIN(r.end, ROUND_UP(end, HUGE_PAGE)) : end);
}

int hook_mprotect(void *at, size_t size, int protection) {
    uintptr_t start, end;
    if (!lock_range(at, size, &start, &end)) return syscall(SYS_mprotect, at, size, protection);
    int error = errno, failed = 0;
    if (protection != READ_WRITE || !overflow_commit(start, end)) {
        if (protection & PROT_EXEC) return_to_memory(start, end); /* scratch may be mounted noexec */
        if (!(failed = syscall(SYS_mprotect, at, size, protection))) set_protection(start, end, protection);
        else error = errno;
        /* A private mapping of a file may be written to now, and must keep its pages. */
        for (struct region *r; protection & PROT_WRITE && start < end && (r = region_after(start))->start < end;) {
            start = r->end;
            if (r->kind == USER_FILE) forget(r->start, r->end);
        }
    }
    unlock();
    errno = error;
    return failed;
}

/* Allocators count on reading zeros afterwards, where a file would keep its contents. */
static int discard(uintptr_t start, uintptr_t end, int advice) {
    int failed = 0;
    for (uintptr_t next; start < end; start = next) {
        struct region r = *region_after(start);
        next = MIN(r.start > start ? r.start : r.end, end);
        if (r.start > start || !is_private_file(&r)) {
            failed |= syscall(SYS_madvise, start, next - start, advice);
        } else if (r.kind == FROZEN || !discard_extent(&r, start, next)) {
            int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
            if (kernel_mmap(start, next - start, r.protection, flags, -1, 0) == FAILED) memset((void *)start, 0, next - start);
            else remember((struct region){start, next, RESERVED, r.protection, NULL, 0});
        }
    }
    return failed;
}

int hook_madvise(void *at, size_t size, int advice) {
    uintptr_t start, end;
    bool discards = advice == MADV_DONTNEED || advice == MADV_FREE;
    if (!(discards || advice == MADV_WIPEONFORK) || !lock_range(at, size, &start, &end)) return syscall(SYS_madvise, at, size, advice);
    int error = errno;
    if (!discards) return_to_memory(start, end), forget(start, end);
    if (size >= HUGE_PAGE && has_private_file(start, end)) measure(); /* for the peak */
    int failed = has_private_file(start, end) ? discard(start, end, advice) : syscall(SYS_madvise, at, size, advice);
    unlock();
    if (!failed) errno = error;
    return failed;
}

/* The kernel moves the mapping, and the table follows. */
static uintptr_t move(uintptr_t start, uintptr_t end, size_t size, int flags, void *target) {
    struct region moved = *region_after(start);
    uintptr_t block = syscall(SYS_mremap, start, end - start, size, flags, target);
    if (block == FAILED) return block;
    bool whole = moved.start <= start && end <= moved.end;
    if (whole && moved.file) moved.file->mapped_bytes++; /* keeps it open */
    if (moved.kind == OVERFLOWED && whole) region_after(start)->kind = FROZEN; /* keeps its contents */
    forget(start, end);
    forget(block, block + size);
    if (!whole) return block;
    remember((struct region){block, block + size, moved.kind, moved.protection, moved.file, moved.offset + (start - moved.start)});
    if (moved.file) release_file(moved.file, 1);
    return block;
}

static bool grow_own_file(uintptr_t start, uintptr_t end, size_t size) {
    struct region *r = region_after(start);
    if (r->kind != OVERFLOWED || r->start != start || r->end != end) return false;
    if (r->file->pooled || r->file->mapped_bytes != end - start || ftruncate(r->file->fd, r->offset + size)) return false;
    r->file->size = r->offset + size;
    return true;
}

void *hook_mremap(void *at, size_t old_size, size_t size, int flags, void *target) {
    uintptr_t start, end, block = FAILED;
    if (!(flags & ~MREMAP_MAYMOVE)) target = NULL;
    if (!size || size > SIZE_MAX / 2 || !lock_range(at, old_size, &start, &end))
        return (void *)syscall(SYS_mremap, at, old_size, size, flags, target);
    int error = errno;
    bool copy = false;
    size = ROUND_UP(size, PAGE);
    if (flags & ~MREMAP_MAYMOVE) {
        if (return_to_memory(start, end)) block = move(start, end, size, flags, target);
    } else if (size <= end - start) {
        if ((block = syscall(SYS_mremap, at, old_size, size, flags, NULL)) != FAILED) forget(start + size, end);
    } else if (has_private_file(start, end)) {
        if (grow_own_file(start, end, size)) block = move(start, end, size, flags, NULL);
        copy = block == FAILED && flags && is_private_memory(start, end);
        errno = ENOMEM;
    } else if (!(copy = flags && is_private_memory(start, end) && !fits(size - (end - start)) && may_overflow())) {
        block = move(start, end, size, flags, NULL);
    }
    if (copy) block = map_anonymous(0, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, true);
    unlock();
    if (block == FAILED) return MAP_FAILED;
    if (copy) {
        memcpy((void *)block, at, end - start);
        hook_munmap(at, old_size);
    }
    errno = error;
    return (void *)block;
}

/* When the break cannot grow, malloc turns to mmap. */
int hook_brk(void *end) {
    extern void *__curbrk;
    bool refused = false;
    if (__curbrk && end > __curbrk && lock()) {
        refused = !fits((uintptr_t)end - (uintptr_t)__curbrk) && may_overflow();
        unlock();
    }
    if (!refused && (__curbrk = (void *)syscall(SYS_brk, end)) >= end) return 0;
    errno = ENOMEM;
    return -1;
}
