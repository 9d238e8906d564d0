/* allreduce_bench BYTES ROUNDS prints the mean time of an MPI_Allreduce, in microseconds. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostBytes = 1 << 20, kWarmUp = 5 };
static long own[kMostBytes / sizeof(long)];
static long sums[kMostBytes / sizeof(long)];

int main(int argc, char** argv) {
  if (argc != 3 || atoi(argv[1]) > kMostBytes) return 2;
  const int length = atoi(argv[1]) / (int)sizeof(long);
  const int rounds = atoi(argv[2]);
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int i = 0; i < length; ++i) own[i] = i + 1;
  double start = 0;
  for (int round = -kWarmUp; round < rounds; ++round) {
    if (round == 0) start = MPI_Wtime();
    MPI_Allreduce(own, sums, length, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  }
  if (rank == 0) printf("%.3f\n", (MPI_Wtime() - start) * 1e6 / rounds);
  int wrong = 0;
  for (int i = 0; i < length; ++i) wrong += sums[i] != ranks * own[i];
  MPI_Finalize();
  return wrong != 0;
}
