// The runtime's streams, events, capture and graphs.
#include "runtime/api.h"

namespace gpusim {

RUNTIME(cudaStreamCreate, context, (CUstream * out), DRIVER(cuStreamCreate, 2000)(out, 0));
RUNTIME(cudaStreamCreateWithFlags, context, (CUstream * out, unsigned flags),
        DRIVER(cuStreamCreate, 2000)(out, flags));
RUNTIME(cudaStreamCreateWithPriority, context, (CUstream * out, unsigned flags, int priority),
        DRIVER(cuStreamCreateWithPriority, 5050)(out, flags, priority));
RUNTIME(cudaStreamDestroy, context, (CUstream stream), DRIVER(cuStreamDestroy_v2, 4000)(stream));
RUNTIME(cudaStreamQuery, context, (CUstream stream), DRIVER(cuStreamQuery, 2000)(stream));
RUNTIME(cudaStreamSynchronize, context, (CUstream stream),
        DRIVER(cuStreamSynchronize, 2000)(stream));
RUNTIME(cudaStreamSynchronize_ptsz, context, (CUstream stream),
        DRIVER_BY(per_thread_stream, cuStreamSynchronize, 7000)(stream));
RUNTIME(cudaStreamWaitEvent, context, (CUstream stream, CUevent event, unsigned flags),
        DRIVER(cuStreamWaitEvent, 3020)(stream, event, flags));
RUNTIME(cudaStreamGetPriority, context, (CUstream stream, int* priority),
        DRIVER(cuStreamGetPriority, 5050)(stream, priority));
RUNTIME(cudaLaunchHostFunc, context, (CUstream stream, CUhostFn host_function, void* data),
        DRIVER(cuLaunchHostFunc, 10000)(stream, host_function, data));

RUNTIME(cudaEventCreate, context, (CUevent * out), DRIVER(cuEventCreate, 2000)(out, 0));
RUNTIME(cudaEventCreateWithFlags, context, (CUevent * out, unsigned flags),
        DRIVER(cuEventCreate, 2000)(out, flags));
RUNTIME(cudaEventDestroy, driver, (CUevent event), DRIVER(cuEventDestroy_v2, 4000)(event));
RUNTIME(cudaEventRecord, context, (CUevent event, CUstream stream),
        DRIVER(cuEventRecord, 2000)(event, stream));
RUNTIME(cudaEventRecordWithFlags, context, (CUevent event, CUstream stream, unsigned flags),
        DRIVER(cuEventRecordWithFlags, 11010)(event, stream, flags));
RUNTIME(cudaEventQuery, driver, (CUevent event), DRIVER(cuEventQuery, 2000)(event));
RUNTIME(cudaEventSynchronize, driver, (CUevent event), DRIVER(cuEventSynchronize, 2000)(event));
RUNTIME(cudaEventElapsedTime, driver, (float* milliseconds, CUevent start, CUevent end),
        DRIVER(cuEventElapsedTime, 2000)(milliseconds, start, end));

RUNTIME(cudaThreadExchangeStreamCaptureMode, driver, (CUstreamCaptureMode * mode),
        DRIVER(cuThreadExchangeStreamCaptureMode, 10010)(mode));
RUNTIME(cudaStreamBeginCapture, context, (CUstream stream, CUstreamCaptureMode mode),
        DRIVER(cuStreamBeginCapture_v2, 10010)(stream, mode));
RUNTIME(cudaStreamEndCapture, context, (CUstream stream, CUgraph* out),
        DRIVER(cuStreamEndCapture, 10000)(stream, out));
RUNTIME(cudaStreamIsCapturing, context, (CUstream stream, CUstreamCaptureStatus* out),
        DRIVER(cuStreamIsCapturing, 10000)(stream, out));
RUNTIME(cudaStreamGetCaptureInfo_v2, context,
        (CUstream stream, CUstreamCaptureStatus* out, cuuint64_t* id, CUgraph* graph,
         const CUgraphNode** nodes, size_t* count),
        DRIVER(cuStreamGetCaptureInfo_v3, 12030)(stream, out, id, graph, nodes, nullptr, count));

RUNTIME(cudaGraphInstantiate, context, (CUgraphExec * out, CUgraph graph, cuuint64_t flags),
        DRIVER(cuGraphInstantiateWithFlags, 11040)(out, graph, flags));
RUNTIME(cudaGraphInstantiateWithFlags, context,
        (CUgraphExec * out, CUgraph graph, cuuint64_t flags),
        DRIVER(cuGraphInstantiateWithFlags, 11040)(out, graph, flags));
RUNTIME(cudaGraphUpload, context, (CUgraphExec graph, CUstream stream),
        DRIVER(cuGraphUpload, 11010)(graph, stream));
RUNTIME(cudaGraphLaunch, context, (CUgraphExec graph, CUstream stream),
        DRIVER(cuGraphLaunch, 10000)(graph, stream));
RUNTIME(cudaGraphDestroy, driver, (CUgraph graph), DRIVER(cuGraphDestroy, 10000)(graph));
RUNTIME(cudaGraphExecDestroy, driver, (CUgraphExec graph),
        DRIVER(cuGraphExecDestroy, 10000)(graph));

}  // namespace gpusim
