/* What needs a GPU. Without one, each call must say so. */
#include "suite.h"

bool has_gpu(void) {
  int count;
  OK(MXGetGPUCount(&count));
  return count > 0;
}

static NDArrayHandle on_gpu(const float *values) {
  NDArrayHandle handle;
  OK(MXNDArrayCreateEx((const uint32_t[]){2}, 1, GPU, 0, 0, 0, &handle) || MXNDArraySyncCopyFromCPU(handle, values, 2));
  return handle;
}

BETTER(a_gpus_memory_is_reported) {
  int small_free = 1, small_total = 1;
  uint64_t free = 1, total = 1;
  if (!has_gpu()) {
    FAILS(MXGetGPUMemoryInformation(0, &small_free, &small_total), "GPU");
    FAILS(MXGetGPUMemoryInformation64(0, &free, &total), "GPU");
    CHECK(small_total == 0 && total == 0);
    return;
  }
  OK(MXGetGPUMemoryInformation(0, &small_free, &small_total) || MXGetGPUMemoryInformation64(0, &free, &total));
  CHECK(small_free > 0 && small_free <= small_total && free <= total && total >= (uint64_t)small_total);
}

BETTER(the_body_of_a_kernel_is_compiled_and_run) {
  RtcHandle kernel = NULL;
  if (!has_gpu()) {
    FAILS(MXRtcCreate("nothing", 0, 0, NULL, NULL, NULL, NULL, "", &kernel), "GPU");
    return;
  }
  NDArrayHandle x = on_gpu(FLOATS(1, 2)), y = on_gpu(FLOATS(0, 0));
  char *body = "y[threadIdx.x] = x[threadIdx.x] * x_dims[0] + y_ndim;";
  OK(MXRtcCreate("scale", 1, 1, (char *[]){"x"}, (char *[]){"y"}, &x, &y, body, &kernel));
  OK(MXRtcPush(kernel, 1, 1, &x, &y, 1, 1, 1, 2, 1, 1) || MXRtcFree(kernel));
  HOLDS(y, 3, 5);
}

BETTER(a_modules_kernel_takes_arrays_and_numbers) {
  const char *source = "extern \"C\" __global__ void add(float *x, int step) { x[threadIdx.x] += step; }";
  CudaModuleHandle module = NULL;
  CudaKernelHandle kernel;
  int step = 3;
  if (!has_gpu()) {
    FAILS(MXRtcCudaModuleCreate(source, 0, NULL, 0, NULL, &module), "GPU");
    return;
  }
  NDArrayHandle x = on_gpu(FLOATS(1, 2));
  OK(MXRtcCudaModuleCreate(source, 0, NULL, 0, NULL, &module));
  OK(MXRtcCudaKernelCreate(module, "add", 2, (int[]){1, 0}, (int[]){0, 0}, (int[]){0, 4}, &kernel));
  OK(MXRtcCudaModuleFree(module) || MXRtcCudaKernelCall(kernel, 0, (void *[]){x, &step}, 1, 1, 1, 2, 1, 1, 0));
  OK(MXRtcCudaKernelFree(kernel));
  HOLDS(x, 4, 5);
}
