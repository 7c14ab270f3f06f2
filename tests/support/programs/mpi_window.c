/* Each rank fills its part of a 128 MiB shared window and checks everybody's. */
#include "check.h"
#include <mpi.h>

int main(int argc, char **argv) {
    int rank, ranks, unit;
    long *part;
    MPI_Aint size;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long count = 128 * MIB / ranks / sizeof *part, total;
    MPI_Win_allocate_shared(count * sizeof *part, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &window);
    for (long at = 0; at < count; at++) part[at] = at * ranks + rank;
    MPI_Win_fence(0, window);
    for (int owner = 0; owner < ranks; owner++) {
        MPI_Win_shared_query(window, owner, &size, &unit, &part);
        for (long at = 0; at < count; at++) CHECK(part[at] == at * ranks + owner);
    }
    MPI_Allreduce(&count, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    MPI_Win_free(&window);
    MPI_Finalize();
    if (rank == 0) printf("OK %ld\n", total * (long)sizeof *part / MIB);
}
