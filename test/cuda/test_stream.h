#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <stdexcept>

/// A CUDA stream on which a test can queue host work.
class TestStream {
 public:
  TestStream() {
    if (cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking) != cudaSuccess) {
      throw std::runtime_error("cannot create a stream");
    }
  }
  TestStream(const TestStream&) = delete;
  TestStream& operator=(const TestStream&) = delete;
  ~TestStream() {
    synchronize();
    cudaStreamDestroy(stream_);
  }

  cudaStream_t get() const { return stream_; }
  void synchronize() const { cudaStreamSynchronize(stream_); }

  void enqueue(std::function<void()> work) const {
    using Work = std::function<void()>;
    cudaLaunchHostFunc(
        stream_, [](void* queued) { (*std::unique_ptr<Work>(static_cast<Work*>(queued)))(); },
        new Work(std::move(work)));
  }

 private:
  cudaStream_t stream_ = nullptr;
};
