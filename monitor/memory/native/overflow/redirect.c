/* Puts a jump to our hook at the start of each of the C library's memory calls, as UCX and Open MPI do.
 *
 * Rewriting import tables would miss malloc's own calls, pointers taken earlier, and each library loaded later.
 * The hooks make the system calls themselves, so the old code is never needed again. */
#include "overflow.h"
#include <dlfcn.h>

enum { JUMP = 0xe9, JUMP_BYTES = 5, STUB_BYTES = 16 };
static const size_t REACH = 1024 * MIB, SEARCH_STEP = 16 * PAGE;

static struct call {
    const char *name;
    void (*hook)(void);
    uint64_t *entry, patched;
} calls[] = {
#define CALL(name) {#name, (void (*)(void))hook_##name, NULL, 0}
    CALL(munmap), CALL(mremap), CALL(madvise), CALL(mprotect), CALL(mmap), CALL(brk),
};
#define EACH_CALL(call) for (struct call *call = calls; call < calls + sizeof calls / sizeof *calls; call++)

/* Maps a page for stubs near libc. Only a 5-byte jump can be written atomically, and this library may be out of its
 * range. */
static uint8_t *page_near(uintptr_t code) {
    for (size_t distance = 0; distance < 2 * REACH; distance += SEARCH_STEP) {
        uintptr_t wanted = (code & -PAGE) + (distance < REACH ? distance : REACH - distance);
        uintptr_t page = kernel_mmap(wanted, PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == FAILED || page == wanted) return page == FAILED ? NULL : (uint8_t *)page;
        syscall(SYS_munmap, page, PAGE);
    }
    return NULL;
}

/* A jump or a 64-bit load, perhaps after endbr64: another library has been here first. */
static bool is_taken(const uint8_t *code) {
    if (!memcmp(code, "\xf3\x0f\x1e\xfa", 4)) code += 4;
    return code[0] == JUMP || code[0] == 0xff || ((code[0] & 0xfe) == 0x48 && (code[1] & 0xf8) == 0xb8);
}

static bool protect(const void *code, int protection) {
    return !syscall(SYS_mprotect, (uintptr_t)code & -PAGE, PAGE, protection);
}

/* Without the lock, since the loader allocates and has a lock of its own. */
bool find_libc_calls(void) {
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    EACH_CALL(call) {
        call->entry = libc ? dlsym(libc, call->name) : NULL;
        if (!call->entry || (uintptr_t)call->entry % sizeof *call->entry || is_taken((uint8_t *)call->entry)) return false;
    }
    return true;
}

bool redirect_libc(void) {
    uint8_t *stubs = page_near((uintptr_t)calls->entry), *stub = stubs;
    if (!stubs) return false;
    EACH_CALL(call) {
        memcpy(stub, "\xff\x25\0\0\0\0", 6); /* jmp *0(%rip) */
        memcpy(stub + 6, &call->hook, sizeof call->hook);
        uint32_t distance = (uintptr_t)stub - ((uintptr_t)call->entry + JUMP_BYTES);
        call->patched = (*call->entry & ~0xffffffffffull) | (uint64_t)distance << 8 | JUMP;
        stub += STUB_BYTES;
    }
    bool writable = protect(stubs, PROT_READ | PROT_EXEC);
    EACH_CALL(call) writable = writable && protect(call->entry, READ_WRITE | PROT_EXEC);
    EACH_CALL(call) if (writable) __atomic_store_n(call->entry, call->patched, __ATOMIC_SEQ_CST);
    EACH_CALL(call) protect(call->entry, PROT_READ | PROT_EXEC);
    return writable;
}

bool is_still_redirected(void) {
    EACH_CALL(call) if (*call->entry != call->patched) return false;
    return true;
}
