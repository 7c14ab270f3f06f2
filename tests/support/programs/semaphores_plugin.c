/* semaphores.c as a plugin for late_plugin.c. */
#define main plugin_main
#include "semaphores.c"
