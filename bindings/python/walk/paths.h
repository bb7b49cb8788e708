// Groups the routes to blocks into paths, and spells those.
#pragma once

#include <opmem/detail/walks.h>

#include "routes.h"

namespace opmem::walk {

adapter::WalkResult paths_to_blocks(const ObjectGraph& graph, const Holders& holders,
                                    const Routes& routes);

}  // namespace opmem::walk
