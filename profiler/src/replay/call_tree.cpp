#include "replay/call_tree.h"

namespace opmem::replay {

Id CallTree::add(NodeKey key, Dictionary& dictionary) {
  if (keys.size() >= kMaxNodes) {
    overflowed = true;
    Site site = dictionary.sites[key.site];
    site.shapes = site.location = 0;
    key = {key.parent, dictionary.sites.intern(site)};
    if (keys.size() >= 2 * kMaxNodes && !keys.find(key)) {
      site.name = dictionary.texts.intern(std::string(trace::kOtherName));
      key.site = dictionary.sites.intern(site);
    }
    if (const auto found = keys.find(key)) return *found;
  }
  nodes.emplace_back();
  const Id id = keys.intern(key);
  derive(id, dictionary);
  return id;
}

void CallTree::derive(Id id, const Dictionary& dictionary) {
  const Site& site = dictionary.sites[keys[id].site];
  const Node& parent = nodes[keys[id].parent];
  Node& node = nodes[id];
  node.name = site.name;
  node.scope = site.is_operator() ? parent.scope : id;
  if (site.is_operator()) node.op = parent.op != 0 ? parent.op : id;

  node.phase = parent.phase;
  if (site.kind() == ScopeKind::kBackward) node.phase = Phase::kBackward;
  if (site.kind() == ScopeKind::kOptimizer) node.phase = Phase::kOptimizer;

  for (Id above = keys[id].parent; above != 0 && node.twin == 0; above = keys[above].parent) {
    const Site& other = dictionary.sites[keys[above].site];
    if (other.name == site.name && other.shapes == site.shapes) node.twin = above;
  }
}

}  // namespace opmem::replay
