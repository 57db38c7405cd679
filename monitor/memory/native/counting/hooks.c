/* The replacements of the allocators' functions. This library's own imports are left alone, so it calls the real ones. */
#include "counting.h"
#include <malloc.h>
#include <stdlib.h>

static const size_t LARGE_BYTES = 128 * KIB, HEADER_BYTES = 8;
static const ptrdiff_t PENDING_BYTES = 128 * KIB;

__thread struct thread this_thread;

static bool enter(void) { return counting && !this_thread.inside && (this_thread.inside = true); }

static void *leave(void *block) { return this_thread.inside = false, block; }

static void add_small(ptrdiff_t bytes) {
    this_thread.pending_bytes += bytes;
    if (labs(this_thread.pending_bytes) >= PENDING_BYTES) settle_small_blocks();
}

static void *allocated(void *block) {
    size_t size = block ? malloc_usable_size(block) : 0;
    if (size >= LARGE_BYTES) add_block(block, size);
    else if (block) add_small(size + HEADER_BYTES);
    return leave(block);
}

static void freeing(void *block) {
    size_t size = block ? malloc_usable_size(block) : 0;
    if (size >= LARGE_BYTES) remove_block(block);
    else if (block) add_small(-(ptrdiff_t)(size + HEADER_BYTES));
}

static void *count_malloc(size_t size) { return enter() ? allocated(malloc(size)) : malloc(size); }

static void *count_calloc(size_t count, size_t size) { return enter() ? allocated(calloc(count, size)) : calloc(count, size); }

static void *count_memalign(size_t alignment, size_t size) {
    return enter() ? allocated(memalign(alignment, size)) : memalign(alignment, size);
}

static void *count_aligned_alloc(size_t alignment, size_t size) {
    return enter() ? allocated(aligned_alloc(alignment, size)) : aligned_alloc(alignment, size);
}

static int count_posix_memalign(void **block, size_t alignment, size_t size) {
    if (!enter()) return posix_memalign(block, alignment, size);
    int error = posix_memalign(block, alignment, size);
    allocated(error ? NULL : *block);
    return error;
}

static void *count_realloc(void *block, size_t size) {
    if (!enter()) return realloc(block, size);
    freeing(block);
    return allocated(realloc(block, size));
}

static void count_free(void *block) {
    if (enter()) freeing(block), leave(NULL);
    free(block);
}

/* Python allocates its arenas with mmap. Address space that is only reserved is not counted. */
static void *count_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    void *block = mmap(at, size, protection, flags, fd, offset);
    bool plain = flags & MAP_ANONYMOUS && !(flags & (MAP_NORESERVE | MAP_STACK | MAP_FIXED)) && protection & PROT_WRITE;
    if (plain && block != MAP_FAILED && size >= LARGE_BYTES && enter()) add_block(block, size), leave(NULL);
    return block;
}

static int count_munmap(void *block, size_t size) {
    if (enter()) remove_block(block), leave(NULL);
    return munmap(block, size);
}

/* Arrow has an allocator of its own, and calls it through these names so that profilers can count it. */
static void *(*pool_malloc)(size_t, size_t), *(*pool_realloc)(void *, size_t, size_t);
static void (*pool_free)(void *);

static void *pool_allocated(void *block, size_t size) {
    if (block && size >= PAGE) add_block(block, size);
    return leave(block);
}

static void *count_pool_malloc(size_t size, size_t alignment) {
    return enter() ? pool_allocated(pool_malloc(size, alignment), size) : pool_malloc(size, alignment);
}

static void *count_pool_realloc(void *block, size_t size, size_t alignment) {
    if (!enter()) return pool_realloc(block, size, alignment);
    remove_block(block);
    return pool_allocated(pool_realloc(block, size, alignment), size);
}

static void count_pool_free(void *block) {
    if (enter()) remove_block(block), leave(NULL);
    pool_free(block);
}

#define OF_LIBC(name, replacement) {name, (void (*)(void))count_##replacement, NULL}
#define OF_POOL(name, function) {name, (void (*)(void))count_##function, (void **)&function}
const struct hook HOOKS[] = {
    OF_LIBC("malloc", malloc), OF_LIBC("calloc", calloc), OF_LIBC("realloc", realloc), OF_LIBC("free", free),
    OF_LIBC("memalign", memalign), OF_LIBC("aligned_alloc", aligned_alloc), OF_LIBC("posix_memalign", posix_memalign),
    OF_LIBC("mmap", mmap), OF_LIBC("mmap64", mmap), OF_LIBC("munmap", munmap),
    OF_POOL("arrow_mi_malloc_aligned", pool_malloc), OF_POOL("arrow_mi_realloc_aligned", pool_realloc),
    OF_POOL("arrow_mi_free", pool_free),
    {NULL, NULL, NULL},
};
