/* Preloaded after the library, so that this constructor runs before the library's own. */
#include "spill.h"
#include <dlfcn.h>
#include <pthread.h>

static void *open_soon(void *unused) {
    usleep(100000);
    CHECK(open("/dev/null", O_RDONLY) >= 0);
    return unused;
}

/* With PLUGIN set, one thread makes its first `open` while another holds the loader's lock, and that
 * one, in the plugin's constructor, then calls `open` too. */
__attribute__((constructor)) static void at_load(void) {
#ifdef PLUGIN
    usleep(300000);
    open_soon(NULL);
#else
    pthread_t thread;
    if (getenv("PLUGIN")) {
        pthread_create(&thread, NULL, open_soon, NULL);
        CHECK(dlopen(getenv("PLUGIN"), RTLD_NOW) && pthread_join(thread, NULL) == 0);
    } else {
        spill_once();
    }
    CHECK(write(1, "early\n", 6) == 6);
#endif
}
