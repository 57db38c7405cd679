/* Moves a range of addresses between anonymous memory and files, keeping its contents. */
#include "overflow.h"

enum { CHUNK_PAGES = 512, POPULATE_READ = 22 /* Linux 5.14 */ };
static const size_t SLAB_BYTES = 16 * MIB, OWN_FILE_BYTES = 16 * MIB;
static const uint64_t PRESENT = 1ull << 63, SWAPPED = 1ull << 62, OF_FILE = 1ull << 61;

static int page_map = -1;
static uintptr_t slab_next, slab_end;

bool open_page_map(void) { return (page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) >= 0; }

/* Marks the anonymous pages among the next few, and returns how many pages it looked at. */
static size_t find_touched(uintptr_t start, uintptr_t end, bool touched[CHUNK_PAGES]) {
    uint64_t entries[CHUNK_PAGES];
    size_t pages = MIN((end - start) / PAGE, CHUNK_PAGES), size = pages * sizeof *entries;
    bool known = pread(page_map, entries, size, start / PAGE * sizeof *entries) == (ssize_t)size;
    for (size_t i = 0; i < pages; i++)
        touched[i] = !known || ((entries[i] & (PRESENT | SWAPPED)) && !(entries[i] & OF_FILE));
    return pages;
}

size_t touched_bytes(uintptr_t start, uintptr_t end) {
    bool touched[CHUNK_PAGES];
    size_t total = 0;
    for (size_t pages; start < end; start += pages * PAGE) {
        pages = find_touched(start, end, touched);
        for (size_t i = 0; i < pages; i++) total += touched[i] * PAGE;
    }
    return total;
}

static bool copy_touched(const struct region *to) {
    bool touched[CHUNK_PAGES];
    size_t pages;
    for (uintptr_t chunk = to->start; chunk < to->end; chunk += pages * PAGE) {
        pages = find_touched(chunk, to->end, touched);
        for (size_t first = 0, last; first < pages; first = last + 1) {
            for (last = first; last < pages && touched[last];) last++;
            uintptr_t from = chunk + first * PAGE;
            ssize_t size = (last - first) * PAGE;
            if (size && syscall(SYS_pwrite64, to->file->fd, from, size, to->offset + (from - to->start)) != size) return false;
        }
    }
    return true;
}

static bool copy_written(const struct region *from, const struct region *to) {
    int fd = from->file->fd;
    off_t first = from->offset + (to->start - from->start), last = first + (to->end - to->start), at = first;
    while ((at = lseek(fd, at, SEEK_DATA)) >= 0 && at < last) {
        off_t hole = lseek(fd, at, SEEK_HOLE), target = to->offset + (at - first);
        if (hole <= at || syscall(SYS_copy_file_range, fd, &at, to->file->fd, &target, MIN(hole, last) - at, 0) <= 0) return false;
    }
    return at >= 0 || errno == ENXIO;
}

bool overflow_blank(uintptr_t start, uintptr_t end, enum kind kind, bool own_file) {
    struct region extent = new_extent(start, end, own_file || end - start >= OWN_FILE_BYTES);
    if (!extent.file) return false;
    extent.kind = kind;
    /* Shared memory cannot be frozen when the disk fills up, so it gets its blocks now. */
    bool within_limit = usage.written + (end - start) <= settings.limit_bytes;
    if (kind == OVERFLOWED || (within_limit && !fallocate(extent.file->fd, 0, extent.offset, end - start))) return map_extent(extent);
    release_file(extent.file, 0);
    return false;
}

bool overflow_copy(uintptr_t start, uintptr_t end) {
    struct region from = *region_after(start), extent = new_extent(start, end, end - start >= OWN_FILE_BYTES);
    if (!extent.file) return false;
    if ((!from.file || copy_written(&from, &extent)) && copy_touched(&extent)) return map_extent(extent);
    discard_extent(&extent, start, end);
    release_file(extent.file, 0);
    return false;
}

/* Pages that were in memory before they moved to a file would otherwise count as overflowed. */
static void keep_resident(uintptr_t start, uintptr_t end) {
    struct region r = *region_after(start);
    off_t first = r.offset + (start - r.start), last = first + (end - start), at = first;
    for (off_t hole; (at = lseek(r.file->fd, at, SEEK_DATA)) >= 0 && at < last; at = hole) {
        if ((hole = MIN(lseek(r.file->fd, at, SEEK_HOLE), last)) <= at) return;
        syscall(SYS_madvise, start + (at - first), hole - at, POPULATE_READ);
    }
}

/* Mostly touched chunks stay in anonymous memory: moving them gains little, and a device may have pinned them. */
static void overflow_untouched(uintptr_t start, uintptr_t end) {
    for (uintptr_t run = start, chunk = start, next; chunk < end; chunk = next) {
        next = MIN(ROUND_UP(chunk + 1, HUGE_PAGE), end);
        bool stays = next - chunk < HUGE_PAGE || touched_bytes(chunk, next) > HUGE_PAGE / 2;
        if (stays) remember((struct region){chunk, next, ANONYMOUS, READ_WRITE, NULL, 0});
        uintptr_t run_end = stays ? chunk : next;
        if ((stays || next == end) && run < run_end && overflow_copy(run, run_end)) keep_resident(run, run_end);
        if (stays) run = next;
    }
}

/* Every other thread must be paused. */
void overflow_reservations(void) {
    struct region r;
    for (uintptr_t at = 0; (r = *region_after(at)).start != UINTPTR_MAX; at = r.end) {
        if (r.protection != READ_WRITE) continue;
        if (r.kind == RESERVED) overflow_untouched(r.start, r.end);
        else if (r.kind == FROZEN && touched_bytes(r.start, r.end)) overflow_copy(r.start, r.end);
    }
}

/* For the few calls that a file's mapping cannot serve. The caller owns the range. */
bool return_to_memory(uintptr_t start, uintptr_t end) {
    struct region r;
    for (uintptr_t at = start; at < end && (r = *region_after(at)).start < end; at = r.end) {
        if (r.kind != OVERFLOWED && r.kind != FROZEN) continue;
        uintptr_t from = MAX(r.start, at), size = MIN(r.end, end) - from;
        uintptr_t copy = kernel_mmap(0, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (copy == FAILED) return false;
        syscall(SYS_mprotect, from, size, r.protection | PROT_READ);
        memcpy((void *)copy, (void *)from, size);
        syscall(SYS_mprotect, copy, size, r.protection);
        if (syscall(SYS_mremap, copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, from) == -1) return false;
        remember((struct region){from, from + size, ANONYMOUS, r.protection, NULL, 0});
    }
    return true;
}

/* Blocks under a huge page are cut from one mapping, so that they share huge pages and spare vm.max_map_count. */
uintptr_t take_from_slab(size_t size) {
    if (slab_end - slab_next < size) {
        drop_slab();
        uintptr_t slab = kernel_mmap(0, SLAB_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (slab == FAILED) return FAILED;
        slab_next = slab, slab_end = slab + SLAB_BYTES;
        struct region extent = new_extent(slab_next, slab_end, false);
        if (!extent.file || !map_extent(extent)) return drop_slab(), FAILED;
    }
    return (slab_next += size) - size;
}

void drop_slab(void) {
    forget(slab_next, slab_end);
    if (slab_next < slab_end) syscall(SYS_munmap, slab_next, slab_end - slab_next);
    slab_next = slab_end = 0;
}

/* Safe while threads run: a private mapping of the same file shows the same bytes, and replaces the other at once. */
bool freeze(void) {
    bool all = true;
    drop_slab();
    retire_pool();
    EACH_REGION(r) {
        if (r->kind != OVERFLOWED) continue;
        int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
        if (kernel_mmap(r->start, r->end - r->start, r->protection, flags, r->file->fd, r->offset) == FAILED) all = false;
        else r->kind = FROZEN;
    }
    return all;
}

/* The pages stay in the page cache, from which the kernel takes them when it needs to. */
void release_pages(void) {
    EACH_REGION(r) {
        if (r->kind == FROZEN) syscall(SYS_madvise, r->start, r->end - r->start, MADV_PAGEOUT); /* keeps new writes */
        else if (r->file || r->kind == USER_FILE) syscall(SYS_madvise, r->start, r->end - r->start, MADV_DONTNEED);
    }
}
