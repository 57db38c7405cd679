/* Runs a function while no other thread of the process does, so that pages in use can be moved.
 *
 * A helper process that shares our memory sends SIGSTOP and SIGCONT. No thread can block those, no handler runs, and
 * no system call is left half done. The calling thread waits for the helper and so never stops; with that, the stop
 * is never complete, and the kernel does not report it to a shell or a nanny. */
#include "overflow.h"
#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

static const double PATIENCE_SECONDS = 2;
static const useconds_t POLL_MICROSECONDS = 100;

struct request {
    void (*work)(void);
    pid_t process, caller;
    int threads;
    bool done;
};

static bool is_stopped(int threads, const char *name) {
    char text[128] = "";
    int file = openat(threads, strcat(strcpy(text, name), "/stat"), O_RDONLY | O_CLOEXEC);
    if (file < 0) return errno == ENOENT;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    const char *name_end = length > 0 ? memrchr(text, ')', length) : NULL;
    return name_end && strchr("TZX", name_end[2]);
}

static bool all_are_stopped(const struct request *request) {
    _Alignas(struct dirent64) char entries[PAGE];
    long length;
    lseek(request->threads, 0, SEEK_SET);
    while ((length = syscall(SYS_getdents64, request->threads, entries, sizeof entries - sizeof(struct dirent64))) > 0) {
        for (struct dirent64 *entry = (void *)entries; (char *)entry < entries + length; entry = (void *)((char *)entry + entry->d_reclen)) {
            pid_t thread = atoi(entry->d_name);
            if (thread && thread != request->caller && !is_stopped(request->threads, entry->d_name)) return false;
        }
    }
    return length == 0;
}

static int help(void *argument) {
    struct request *request = argument;
    double deadline = seconds_now() + PATIENCE_SECONDS;
    if (syscall(SYS_tgkill, request->process, request->process, SIGSTOP)) return 1;
    while (!(request->done = all_are_stopped(request)) && seconds_now() < deadline) usleep(POLL_MICROSECONDS);
    if (request->done) request->work();
    return kill(request->process, SIGCONT);
}

bool with_threads_paused(void (*work)(void)) {
    _Alignas(16) char stack[64 * PAGE];
    struct request request = {work, getpid(), syscall(SYS_gettid), open("/proc/self/task", O_RDONLY | O_CLOEXEC), false};
    if (request.threads < 0) return false;
    pid_t helper = clone(help, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_VFORK, &request);
    if (helper > 0) waitpid(helper, NULL, __WCLONE);
    close(request.threads);
    return request.done;
}
