/* Serves the memory that does not fit in a process from unlinked files. x86-64 Linux with glibc.
 *
 * Every allocator gets its pages from mmap, mprotect, mremap or brk, so those are replaced, and the allocators stay.
 * This code runs inside malloc: it must not allocate, and it makes those system calls directly.
 * One lock guards all state. A function expects it to be held unless its comment says otherwise. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE ((size_t)4096)
#define MIB ((size_t)1 << 20)
#define HUGE_PAGE (2 * MIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ROUND_UP(value, unit) (((value) + (unit) - 1) & -(unit))
#define EXPORT __attribute__((visibility("default")))

static inline uintptr_t kernel_mmap(uintptr_t at, size_t size, int protection, int flags, int fd, off_t offset) {
    return syscall(SYS_mmap, at, size, (long)protection, (long)flags, (long)fd, offset);
}
#define FAILED ((uintptr_t)MAP_FAILED)

/* regions.c: what is known of the address space. */

enum kind {
    ANONYMOUS,  /* counted against the budget in full, touched or not */
    RESERVED,   /* anonymous, and counted only as far as it is touched, as allocators reserve far ahead */
    OVERFLOWED, /* private to its owner, and mapped shared from one of our files */
    FROZEN,     /* overflowed, and then mapped private: its file no longer changes, and new writes go to memory */
    STACK,
    SHMEM,          /* shared anonymous memory */
    SHMEM_OVERFLOW, /* the same from one of our files, which a forked child goes on sharing */
    USER_FILE,      /* a mapping whose pages can be read back from the user's own file */
    KINDS,
};
struct region {
    uintptr_t start, end;
    enum kind kind;
    int protection;
    struct file *file;
    off_t offset;
};
/* Sorted, and ended by one that starts at UINTPTR_MAX. Any change moves them. */
extern struct region *regions;
#define EACH_REGION(r) for (struct region *r = regions; r->start != UINTPTR_MAX; r++)
#define EACH_WITHIN(r, from, to) for (struct region *r = region_after(from); r->start < (to); r++)

bool lock(void); /* False in a signal handler that has interrupted the holder. */
void unlock(void);
struct region *region_after(uintptr_t address); /* The first that ends after it. */
void remember(struct region region);
void forget(uintptr_t start, uintptr_t end);
void set_protection(uintptr_t start, uintptr_t end, int protection);
void adopt_existing_regions(void);
void copy_regions_for_child(void);
void drop_regions_for_child(void);
void use_regions_in_child(void);

/* files.c: the files under overflowed regions. */

struct file {
    int fd;
    bool open, pooled;
    size_t mapped_bytes;
    off_t size;
};
extern int scratch_folder;

struct region new_extent(uintptr_t start, uintptr_t end, bool own_file); /* Its file is NULL on failure. */
bool map_extent(struct region extent);
bool discard_extent(const struct region *region, uintptr_t start, uintptr_t end);
void release_file(struct file *file, size_t bytes);
void retire_pool(void);
void close_files_in_child(void);
size_t written_bytes(void);

/* pages.c: moves the pages under a block between memory and files. */

bool overflow_blank(uintptr_t start, uintptr_t end, enum kind kind, bool own_file);
bool overflow_copy(uintptr_t start, uintptr_t end); /* Within one region, to which nobody may write meanwhile. */
void overflow_reservations(void);
bool return_to_memory(uintptr_t start, uintptr_t end);
uintptr_t take_from_slab(size_t size);
void drop_slab(void);
bool freeze(void);
void release_pages(void);
size_t touched_bytes(uintptr_t start, uintptr_t end);
bool open_page_map(void);

/* budget.c: how much memory there is, and whether more fits. */

struct settings {
    size_t budget_bytes;   /* memory past this overflows */
    size_t resident_bytes; /* past this, pages that are in files leave the resident set */
    size_t limit_bytes;    /* the most that may overflow */
    size_t free_disk_bytes; /* what must stay free */
};
struct figures {
    size_t memory_bytes, overflow_bytes;
    size_t peak_memory_bytes, peak_overflow_bytes, peak_total_bytes;
    size_t in_use;    /* a region has had its pages in a file since the peaks were reset */
    size_t exhausted; /* 1 at the limit, 2 on a full disk */
};
struct usage {
    size_t resident, unevictable, granted, libraries, written;
    size_t by_kind[KINDS];
    size_t touched[KINDS]; /* of RESERVED and FROZEN, as of the last scan */
};
extern struct settings settings;
extern struct figures figures;
extern struct usage usage;
extern int forks_in_progress;

bool open_status(void);
void measure(void);
void scan_reservations(bool force);
bool fits(size_t size);
bool is_tight(void);
bool may_overflow(void);
double seconds_now(void);

/* hooks.c, redirect.c and pause.c */

void *hook_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset);
int hook_munmap(void *at, size_t size);
int hook_mprotect(void *at, size_t size, int protection);
int hook_madvise(void *at, size_t size, int advice);
void *hook_mremap(void *at, size_t old_size, size_t size, int flags, void *target);
int hook_brk(void *end);
bool find_libc_calls(void);
bool redirect_libc(void);
bool is_still_redirected(void);
bool with_threads_paused(void (*work)(void));
