#pragma once

#include <infiniband/verbs.h>
#include <sys/uio.h>

// Memory that is taken away from under an outstanding request.
namespace tailrace::check {

void check_deregistration(const ibv_mr& region);
void check_unmapping(iovec memory, const char* deed);

/// Has every library loaded so far call us for munmap.
void intercept_munmap();

}  // namespace tailrace::check
