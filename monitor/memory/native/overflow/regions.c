/* A sorted table of the mappings that matter, kept in step with the kernel's. */
#include "overflow.h"
#include <pthread.h>
#include <stdlib.h>

static const struct region LAST = {.start = UINTPTR_MAX, .end = UINTPTR_MAX};
static const size_t LARGEST_GUARD = 16 * PAGE, LARGEST_STACK = 16 * MIB, LEAST_RESERVATION = 4 * MIB;
static const pthread_mutex_t UNLOCKED = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

struct region *regions;
static size_t count, capacity;
static struct region *for_child;
static size_t child_count;
static pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static int cancel_state;

bool lock(void) {
    if (pthread_mutex_lock(&mutex)) return false;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    return true;
}

void unlock(void) {
    int before = cancel_state;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(before, NULL);
}

static struct region *copy_table(size_t entries) {
    uintptr_t table = kernel_mmap(0, entries * sizeof LAST, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == FAILED) abort(); /* a table that is out of step would corrupt memory */
    return memcpy((void *)table, regions ? regions : &LAST, (count + 1) * sizeof LAST);
}

static void make_room(void) {
    if (count + 2 <= capacity) return;
    struct region *old = regions;
    size_t old_capacity = capacity;
    regions = copy_table(capacity = MAX(4096, 2 * capacity));
    if (old) syscall(SYS_munmap, old, old_capacity * sizeof LAST);
}

struct region *region_after(uintptr_t address) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle].end > address) high = middle;
        else low = middle + 1;
    }
    return regions + low;
}

/* Moves the regions from `from` on, so that they start at `to`. */
static void shift(struct region *from, struct region *to) {
    memmove(to, from, (regions + count + 1 - from) * sizeof LAST);
    count += to - from;
}

static void split(uintptr_t address) {
    make_room();
    struct region *r = region_after(address);
    if (r->start >= address) return;
    shift(r, r + 1);
    r[1].offset += address - r->start;
    r->end = r[1].start = address;
}

static void join(uintptr_t address) {
    struct region *r = region_after(address), *before = r - (r > regions);
    if (before == r || before->end != r->start || before->kind != r->kind || before->protection != r->protection) return;
    if (before->file != r->file || (r->file && before->offset + (off_t)(r->start - before->start) != r->offset)) return;
    before->end = r->end;
    shift(r + 1, r);
}

static bool maps(const struct file *file, uintptr_t start, uintptr_t end) {
    EACH_WITHIN(r, start, end) if (start < end && r->file == file) return true;
    return false;
}

/* A write takes disk for its whole huge page, so the last block in one frees all of it. */
static void discard_with_margins(const struct region *r) {
    uintptr_t before = r->start & -HUGE_PAGE, after = ROUND_UP(r->end, HUGE_PAGE);
    discard_extent(r, r->file->pooled && !maps(r->file, before, r->start) ? before : r->start,
                   r->file->pooled && !maps(r->file, r->end, after) ? after : r->end);
}

void forget(uintptr_t start, uintptr_t end) {
    if (start >= end || region_after(start)->start >= end) return;
    split(start);
    split(end);
    struct region *first = region_after(start), *r = first;
    for (; r->start < end; r++) {
        size_t size = r->end - r->start;
        if (r->kind == OVERFLOWED && r->file->mapped_bytes > size) discard_with_margins(r);
        if (r->file) release_file(r->file, size);
        r->file = NULL;
    }
    shift(r, first);
}

void remember(struct region region) {
    if (region.file) region.file->mapped_bytes += region.end - region.start;
    forget(region.start, region.end);
    make_room();
    struct region *at = region_after(region.start);
    shift(at, at + 1);
    *at = region;
    join(region.end);
    join(region.start);
}

void set_protection(uintptr_t start, uintptr_t end, int protection) {
    split(start);
    split(end);
    EACH_WITHIN(r, start, end) r->protection = protection;
    join(end);
    join(start);
}

/* One line of /proc/self/maps. A thread's stack is known by the guard below it. */
static void adopt(char *line) {
    static uintptr_t guard_end;
    uintptr_t start = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
    bool writable = !strncmp(line, " rw-p", 5), closed = !strncmp(line, " ---p", 5);
    const char *name = strstr(line, " 00:00 0 ");
    if (!name || !(writable || closed)) return;
    name += 9 + strspn(name + 9, " ");
    if (*name && strncmp(name, "[anon:", 6)) return;
    if (writable && start == guard_end) {
        remember((struct region){start, MIN(end, start + LARGEST_STACK), STACK, READ_WRITE, NULL, 0});
        if ((start += LARGEST_STACK) >= end) return;
    }
    if (closed && end - start <= LARGEST_GUARD) guard_end = end;
    enum kind kind = writable && end - start >= LEAST_RESERVATION ? RESERVED : ANONYMOUS;
    remember((struct region){start, end, kind, writable ? READ_WRITE : PROT_NONE, NULL, 0});
}

void adopt_existing_regions(void) {
    extern char __bss_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));
    char text[2 * PAGE], *end;
    size_t kept = 0;
    make_room();
    int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    for (ssize_t got; (got = read(maps, text + kept, sizeof text - kept)) > 0;) {
        char *line = text;
        for (kept += got; (end = memchr(line, '\n', text + kept - line)); line = end + 1) {
            *end = 0;
            adopt(line);
        }
        memmove(text, line, kept -= line - text);
    }
    close(maps);
    /* This library's own data must never be moved, because it is written during a move. */
    forget((uintptr_t)__bss_start & -PAGE, ROUND_UP((uintptr_t)_end, PAGE));
    forget((uintptr_t)regions, ROUND_UP((uintptr_t)(regions + capacity), PAGE));
}

/* The lock cannot be held across a fork, which takes malloc's locks after it. So the child gets a copy made before. */
void copy_regions_for_child(void) { for_child = copy_table((child_count = count) + 1); }

void drop_regions_for_child(void) { syscall(SYS_munmap, for_child, (child_count + 1) * sizeof LAST); }

void use_regions_in_child(void) {
    mutex = UNLOCKED;
    regions = for_child;
    capacity = (count = child_count) + 1;
    EACH_REGION(r) r->file = NULL;
}
