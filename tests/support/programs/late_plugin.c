/* usage: late_plugin PLUGIN ARGUMENT...   Runs a plugin that is the first to load an old glibc's libpthread. */
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    CHECK(argc > 1 && !dlopen("libpthread.so.0", RTLD_NOW | RTLD_NOLOAD));
    void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin);
    int (*run)(int, char **) = dlsym(plugin, "plugin_main");
    CHECK(run);
    return run(argc - 1, argv + 1);
}
