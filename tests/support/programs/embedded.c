/* A program with Python inside it, as Triton's server and uWSGI are. */
#include <Python.h>

int main(int count, char **words) {
    Py_Initialize();
    return count != 2 || PyRun_SimpleString(words[1]) || Py_FinalizeEx();
}
