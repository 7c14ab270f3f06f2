/* A library that calls the program back while the loader is loading or unloading it. */
void inside_loader(int is_closing) __attribute__((weak));

__attribute__((constructor)) static void opened(void) {
    if (inside_loader) inside_loader(0);
}

__attribute__((destructor)) static void closed(void) {
    if (inside_loader) inside_loader(1);
}
