/* usage: mpi_large_window MIB. Rank 0 fills a shared window of that size, and every rank checks it. */
#include "check.h"
#include <mpi.h>

int main(int argc, char **argv) {
    int rank, unit;
    long *numbers;
    MPI_Aint size = atol(argv[1]) * MIB;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate_shared(rank == 0 ? size : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &numbers, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &numbers);
    long count = size / sizeof *numbers;
    if (rank == 0)
        for (long at = 0; at < count; at++) numbers[at] = at;
    MPI_Win_fence(0, window);
    for (long at = 0; at < count; at++) CHECK(numbers[at] == at);
    MPI_Win_free(&window);
    MPI_Finalize();
    if (rank == 0) printf("OK %ld\n", (long)size / MIB);
}
