/* Sparse files without a name, so that only touched pages take disk and nothing outlives the process.
 *
 * A large block has a file of its own: closing it drops its pages, where older kernels write a range out before they
 * punch it. Other blocks share the pool, whose offsets are never used twice. */
#include "overflow.h"
#include <sys/stat.h>

/* Far below the usual limit of 1,024 descriptors. The rest are for pools, of which each fork retires one. */
enum { MOST_OWN_FILES = 128, MOST_FILES = 256 };
static const off_t LARGEST_POOL = (off_t)1 << 40, POOL_STEP = (off_t)1 << 30;

int scratch_folder = -1;
static struct file files[MOST_FILES], *pool;
static off_t pool_end;
static uintptr_t last_end;
static int open_files;

static int create(void) {
    int fd = openat(scratch_folder, ".", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return fd;
    /* NFS and older overlay file systems. The folder is this process's own. */
    if ((fd = openat(scratch_folder, "overflow", O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600)) >= 0)
        unlinkat(scratch_folder, "overflow", 0);
    return fd;
}

static struct file *new_file(bool pooled) {
    int fd = open_files < MOST_FILES ? create() : -1;
    if (fd < 0) return NULL;
    struct file *file = files;
    while (file->open) file++;
    open_files++;
    *file = (struct file){.fd = fd, .open = true, .pooled = pooled};
    return file;
}

struct region new_extent(uintptr_t start, uintptr_t end, bool own_file) {
    struct region extent = {start, end, OVERFLOWED, READ_WRITE, NULL, start % HUGE_PAGE};
    if (own_file && open_files < MOST_OWN_FILES) {
        extent.file = new_file(false);
    } else {
        if (!pool || pool_end > LARGEST_POOL) pool = new_file(true), pool_end = last_end = 0;
        /* One huge page of the file serves one huge page of addresses. The kernel merges mappings that continue. */
        extent.offset = start == last_end ? pool_end : ROUND_UP(pool_end, (off_t)HUGE_PAGE) + extent.offset;
        extent.file = pool;
        pool_end = extent.offset + (end - start), last_end = end;
    }
    struct file *file = extent.file;
    off_t size = extent.offset + (end - start);
    if (!file || size <= file->size) return extent;
    if (file->pooled) size = ROUND_UP(size, POOL_STEP);
    if (!ftruncate(file->fd, size)) file->size = size;
    else release_file(file, 0), extent.file = NULL;
    return extent;
}

bool map_extent(struct region extent) {
    size_t size = extent.end - extent.start;
    if (kernel_mmap(extent.start, size, extent.protection, MAP_SHARED | MAP_FIXED, extent.file->fd, extent.offset) == FAILED) {
        release_file(extent.file, 0);
        return false;
    }
    syscall(SYS_madvise, extent.start, size, MADV_HUGEPAGE);
    remember(extent);
    figures.in_use = true;
    return true;
}

/* The range reads as zeros afterwards. */
bool discard_extent(const struct region *region, uintptr_t start, uintptr_t end) {
    off_t offset = region->offset + (start - region->start);
    return !fallocate(region->file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, end - start);
}

void release_file(struct file *file, size_t bytes) {
    if ((file->mapped_bytes -= bytes)) return;
    if (file == pool) pool = NULL;
    close(file->fd);
    file->open = false;
    open_files--;
}

void retire_pool(void) { pool = NULL; }

/* The child's mappings keep the files alive, and the child may reuse the descriptors' numbers. */
void close_files_in_child(void) {
    for (struct file *file = files; file < files + MOST_FILES; file++)
        if (file->open) file->open = false, close(file->fd);
    open_files = 0;
}

size_t written_bytes(void) {
    size_t total = 0;
    struct stat status;
    for (struct file *file = files; open_files && file < files + MOST_FILES; file++)
        if (file->open && !fstat(file->fd, &status)) total += MIN((size_t)status.st_blocks * 512, file->mapped_bytes);
    return total;
}
