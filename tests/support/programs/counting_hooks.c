/* Another preload. It defines each function of EXPORTS, counts the calls of one, and passes all on.
 * It includes no header, since these are not the functions' true signatures. */
void *dlsym(void *, const char *);
int strcmp(const char *, const char *);

struct { const char *name; int calls; } COUNTER;

/* The last call is a jump, as `vfork` needs. */
#define HOOK(function)                                                                  \
    long function(long a, long b, long c, long d, long e, long f) {                     \
        long (*next)(long, long, long, long, long, long) = dlsym((void *)-1, #function); \
        COUNTER.calls += COUNTER.name && !strcmp(COUNTER.name, #function);              \
        return next ? next(a, b, c, d, e, f) : 0;                                       \
    }

EXPORTS
