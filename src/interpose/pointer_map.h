#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace tailrace {

/// Finds a layer's state from the address of a provider's object, which has no field to spare.
/// A lookup takes no lock and writes nothing. Meant for static storage: it needs no constructor
/// or destructor, and reuses its nodes rather than freeing them under a reader.
template <class Key, class Value>
class PointerMap {
 public:
  /// Null when `key` is absent. The caller keeps `key` from being erased meanwhile.
  Value* find(const Key* key) const {
    const Node* node = node_of(&buckets_[bucket_of(key)], key);
    return node != nullptr ? node->value.load(std::memory_order_acquire) : nullptr;
  }

  void prefetch(const Key* key) const { __builtin_prefetch(&buckets_[bucket_of(key)]); }

  /// Throws std::bad_alloc.
  void insert(const Key* key, Value* value) {
    Node* node = &buckets_[bucket_of(key)];
    for (const Key* none = nullptr; !node->key.compare_exchange_strong(none, key); none = nullptr) {
      node = successor_of(*node);
    }
    node->value.store(value, std::memory_order_release);
  }

  void erase(const Key* key) {
    Node* node = node_of(&buckets_[bucket_of(key)], key);
    if (node == nullptr) return;
    node->value.store(nullptr, std::memory_order_relaxed);
    node->key.store(nullptr, std::memory_order_release);
  }

 private:
  struct Node {
    std::atomic<const Key*> key = nullptr;
    std::atomic<Value*> value = nullptr;
    std::atomic<Node*> next = nullptr;
  };
  static constexpr unsigned kBucketBits = 13;

  static size_t bucket_of(const Key* key) {
    return (reinterpret_cast<uintptr_t>(key) * 0x9e3779b97f4a7c15ULL) >> (64 - kBucketBits);
  }

  template <class N>
  static N* node_of(N* node, const Key* key) {
    while (node->key.load(std::memory_order_acquire) != key) [[unlikely]] {
        node = node->next.load(std::memory_order_acquire);
        if (node == nullptr) break;
      }
    return node;
  }

  static Node* successor_of(Node& node) {
    Node* next = node.next.load(std::memory_order_acquire);
    if (next != nullptr) return next;
    auto* added = new Node;
    if (node.next.compare_exchange_strong(next, added)) return added;
    delete added;
    return next;
  }

  std::array<Node, size_t{1} << kBucketBits> buckets_{};
};

}  // namespace tailrace
