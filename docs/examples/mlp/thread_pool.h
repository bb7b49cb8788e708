// A thread pool whose tasks continue the scope that submitted them.
#pragma once

#include <opmem/opmem.h>

#include <condition_variable>
#include <future>
#include <queue>
#include <thread>

class ThreadPool {
 public:
  explicit ThreadPool(int threads) {
    for (int i = 0; i < threads; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    }
  }

  int size() const { return static_cast<int>(workers_.size()); }

  template <class Task>
  std::future<void> submit(Task task) {
    // These two lines are all that a pool needs: take the context here, and guard it there.
    std::packaged_task<void()> packaged([task, context = opmem::ScopeContext::current()] {
      const opmem::ScopeContextGuard guard(context);
      task();
    });
    std::future<void> done = packaged.get_future();
    const std::lock_guard lock(mutex_);
    tasks_.push(std::move(packaged));
    ready_.notify_one();
    return done;
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (ready_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any ready_;
  std::queue<std::packaged_task<void()>> tasks_;
  std::vector<std::jthread> workers_;
};
