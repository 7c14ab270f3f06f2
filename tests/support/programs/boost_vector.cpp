// usage: boost_vector write|read NAME. A vector of 100 MB in a Boost.Interprocess segment.
#include "check.h"
#include <boost/interprocess/allocators/allocator.hpp>
#include <boost/interprocess/containers/vector.hpp>
#include <boost/interprocess/managed_shared_memory.hpp>

namespace ipc = boost::interprocess;
using Numbers = ipc::vector<long, ipc::allocator<long, ipc::managed_shared_memory::segment_manager>>;
const long COUNT = 12500000;

int main(int, char **argv) {
    const char *name = argv[2];
    if (strcmp(argv[1], "write") == 0) {
        ipc::managed_shared_memory segment(ipc::create_only, name, 128 * MIB);
        Numbers &numbers = *segment.construct<Numbers>("numbers")(COUNT, segment.get_segment_manager());
        for (long at = 0; at < COUNT; at++) numbers[at] = at;
    } else {
        ipc::managed_shared_memory segment(ipc::open_only, name);
        Numbers &numbers = *segment.find<Numbers>("numbers").first;
        CHECK(numbers.size() == COUNT);
        for (long at = 0; at < COUNT; at++) CHECK(numbers[at] == at);
        CHECK(ipc::shared_memory_object::remove(name));
    }
}
