/* Makes the first call of each function in $NAMES, each in a process of its own, in the circumstances $WHEN.
 * $PLUGIN is loader_callback.c. Prints a verdict for each function.
 *
 * A hook keeps the address of the next definition. So after the call, the library's writable memory has to hold
 * the address that the loader gives for the first later object that defines the function. */
#include "check.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { FOUND_NOW = 10, FOUND_EARLIER, ABSENT, WRONG, MISCOUNTED };
static const char *const VERDICTS[] = {"found", "known", "absent", "wrong", "miscounted"};
typedef long Function(long, long, long, long, long, long);
typedef struct { const char *name; int calls; } Counter;

static const char *name, *later[32];
static int later_count, was_known;
static void **memory, **memory_end, *expected, *plugin;
static Function *function;
static Counter *counters[2];
static long arguments[6], plugin_start;
static _Atomic int is_armed, is_stuck;

static int is(const char *when) { return !strcmp(getenv("WHEN"), when); }
static int has(const char *part) { return strstr(name, part) != NULL; }

static int note_object(struct dl_phdr_info *object, size_t size, void *unused) {
    if (!strcmp(object->dlpi_name, getenv("PLUGIN"))) plugin_start = object->dlpi_addr;
    else if (memory && *object->dlpi_name) later[later_count++] = object->dlpi_name;
    for (int at = 0; at < object->dlpi_phnum && strstr(object->dlpi_name, "libshmspill"); at++) {
        const ElfW(Phdr) *part = object->dlpi_phdr + at;
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_W)) continue;
        memory = (void **)((object->dlpi_addr + part->p_vaddr) & -8);
        memory_end = memory + part->p_memsz / 8;
    }
    return 0;
}

/* With a handle, `dlsym` gives the default version on every glibc. */
static void *next_definition(const char *symbol) {
    for (int at = 0; at < later_count; at++) {
        Dl_info home;
        void *object = dlopen(later[at], RTLD_LAZY | RTLD_NOLOAD), *address = object ? dlsym(object, symbol) : NULL;
        if (address && dladdr(address, &home) && !strcmp(home.dli_fname, later[at])) return address;
    }
#ifndef __GLIBC__
    /* musl's loader gives a program that asks for `fopen64` the plain function. */
    char plain[64], *digits = strstr(strcpy(plain, symbol), "64");
    if (digits) return strcpy(digits, symbol + (digits - plain) + 2 + (digits[2] == 'v')), next_definition(plain);
#endif
    return NULL;
}

static int is_known(void) {
    for (void **word = memory; word < memory_end; word++)
        if (*word == expected) return 1;
    return 0;
}

static int visit(void) { return 1; }

/* One number serves as a name in the working directory, a buffer, a closed descriptor and meaningless flags. */
static void choose_arguments(void) {
    char *any = (char *)0x70000000;
    CHECK(mmap(any, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == any);
    strcpy(any, "nothingXXXXXX");
    for (int at = 0; at < 6; at++) arguments[at] = (long)any;
    if (has("munmap") || has("backtrace") || has("lio_listio")) arguments[1] = arguments[2] = 0;
    if (has("syscall")) arguments[0] = SYS_getpid;
    if (has("posix_spawn")) arguments[2] = arguments[3] = 0, arguments[4] = arguments[5] = (long)any + 64;
    if (has("scandir")) arguments[2 + has("dirat")] = arguments[3 + has("dirat")] = 0;
    if (has("ftw")) arguments[1] = (long)visit, arguments[2] = 1, arguments[3] = 0;
    if (has("readdir") || has("closedir")) arguments[0] = (long)opendir(".");
    if (has("sendm")) arguments[1] += 64, arguments[2] = 0;
    if (has("sem_close")) arguments[0] = (long)sem_open("/a", O_CREAT, 0600, 0);
    if (has("readdir")) arguments[2] += 1024;
    if (has("fclose")) arguments[0] = (long)stdin;
    if (has("freopen")) arguments[2] = (long)stdin;
    if (has("system") || has("popen")) strcpy(any, ":");
}

static void call_and_judge(int unused) {
    pid_t self = getpid();
    was_known = is_known();
    for (int at = 0; at < 2; at++)
        if (counters[at]) *counters[at] = (Counter){name, 0};
    function(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
    if (getpid() != self) _exit(0);
    for (int at = 0; at < 2; at++)
        if (counters[at] && counters[at]->calls != 1) _exit(MISCOUNTED);
    _exit(!expected ? ABSENT : !is_known() ? WRONG : was_known ? FOUND_EARLIER : FOUND_NOW);
}

static int stay(struct dl_phdr_info *object, size_t size, void *unused) {
    for (is_stuck = 1;;) pause();
    return 0;
}

#if defined __GLIBC__ && defined __x86_64__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <ucontext.h>

static void unmap_and_stay(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(mprotect((void *)registers[REG_RDI], registers[REG_RSI], PROT_NONE) == 0);
    stay(NULL, 0, NULL);
}

/* `dlclose` unmaps an object before it takes it off the list. This thread will stop between the two. */
static void stop_after_unmapping(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_munmap, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)plugin_start, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = unmap_and_stay, .sa_flags = SA_SIGINFO}, NULL);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, steps}) == 0);
}
#else
static void stop_after_unmapping(void) { CHECK(!"this needs glibc on x86-64"); }
#endif

static void *enter_loader(void *unused) {
    is_armed = !is("unmapping");
    if (is("unmapping")) stop_after_unmapping();
    if (is("forked")) dl_iterate_phdr(stay, NULL);
    plugin ? (void)dlclose(plugin) : (void)dlopen(getenv("PLUGIN"), RTLD_NOW);
    CHECK(!"the loader called back");
    return unused;
}

static int verdict_of(pid_t child) {
    int status;
    CHECK(syscall(SYS_wait4, child, &status, 0, NULL) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static void try_one(void) {
    pthread_t thread;
    pid_t child;
    choose_arguments();
    alarm(20);
    if (is("handler")) signal(SIGUSR1, call_and_judge), enter_loader(NULL);
    if (!is("plain") && !is("early")) {
        CHECK(pthread_create(&thread, NULL, enter_loader, NULL) == 0);
        while (!is_stuck) usleep(100);
    }
    if (is("forked") && (child = fork())) _exit(verdict_of(child));
    alarm(10);
    call_and_judge(0);
}

static void try_all(void) {
    if (is("dlclose") || is("unmapping")) CHECK(plugin = dlopen(getenv("PLUGIN"), RTLD_NOW));
    /* Before glibc 2.34 it has `shm_open` and `aio_read`. It comes after the plugin, and outside the global scope. */
    if (!is("early")) CHECK(dlopen("librt.so.1", RTLD_NOW));
    dl_iterate_phdr(note_object, NULL);
    CHECK(memory);
    counters[0] = dlsym(RTLD_DEFAULT, "counter_before"), counters[1] = dlsym(RTLD_DEFAULT, "counter_after");
    int hangs = 0;
    for (name = strtok(strdup(getenv("NAMES")), " "); name && hangs < 2; name = strtok(NULL, " ")) {
        CHECK(function = dlsym(RTLD_DEFAULT, name));
        expected = next_definition(name);
        pid_t child = fork();
        if (child == 0) try_one();
        int verdict = verdict_of(child);
        hangs += verdict == 128 + SIGALRM;
        if (verdict >= FOUND_NOW && verdict <= MISCOUNTED) printf("%s %s\n", name, VERDICTS[verdict - FOUND_NOW]);
        else printf("%s exit-%d\n", name, verdict);
        fflush(stdout);
    }
    _exit(0);
}

void inside_loader(int is_closing) {
    if (is("early")) try_all();
    if (is_armed) is("handler") ? raise(SIGUSR1) : stay(NULL, 0, NULL);
}

int main(void) {
    CHECK(!is("early"));
    try_all();
}
