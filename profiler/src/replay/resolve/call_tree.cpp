#include "replay/resolve/call_tree.h"

#include <utility>

#include "trace/definition.h"

namespace opmem::replay {

Id CallTree::add(NodeKey key, Dictionary& dictionary) {
  if (keys.size() >= kMaxWithShapes) {
    Site site = dictionary.sites[key.site];
    lost_shapes |= std::exchange(site.shapes, 0) != 0;
    key.site = dictionary.sites.intern(site);
    if (keys.size() >= kMaxWithPlace && !keys.find(key)) {
      lost_places = true;
      site.location = 0;
      key = {key.parent, dictionary.sites.intern(site)};
    }
    if (keys.size() >= kMaxWithName && !keys.find(key)) {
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

Id CallTree::copy_under(Id top, Id node, Dictionary& dictionary) {
  if (nodes[node].last_copy != 0 && nodes[node].copied_under == top) return nodes[node].last_copy;
  std::vector<NodeKey> path;
  for (Id above = node; above != 0; above = keys[above].parent) path.push_back(keys[above]);
  Id copy = top;
  for (; !path.empty(); path.pop_back())
    copy = child({copy, path.back().site, path.back().place}, dictionary);
  nodes[node].copied_under = top;
  return nodes[node].last_copy = copy;
}

bool CallTree::is_inside(Id node, Id outer) const {
  while (node > outer) node = keys[node].parent;
  return node == outer;
}

bool CallTree::restore(const Dictionary& dictionary) {
  nodes.resize(keys.size());
  for (Id id = 1; id < keys.size(); ++id) {
    if (keys[id].parent >= id || keys[id].site == 0) return false;
    derive(id, dictionary);
  }
  return true;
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

  for (Id above = keys[id].parent; above != 0 && node.same_row_above == 0;
       above = keys[above].parent) {
    const Site& other = dictionary.sites[keys[above].site];
    if (other.name == site.name && other.shapes == site.shapes) node.same_row_above = above;
  }
}

}  // namespace opmem::replay
