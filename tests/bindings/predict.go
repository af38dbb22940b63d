// predict MODEL.json MODEL.params: prints a model's outputs for the input 1, 2, 3, and then the error for a wrong
// input. Like Go's bindings, it includes the predict header alone.
package main

/*
#cgo pkg-config: mxnet
#include <mxnet/c_predict_api.h>
*/
import "C"

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"unsafe"
)

func lastError() string {
	return C.GoString(C.MXGetLastError())
}

func check(status C.int) {
	if status != 0 {
		log.Fatal(lastError())
	}
}

func read(path string) []byte {
	bytes, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	return bytes
}

func main() {
	// The last error belongs to a thread, and a goroutine may move.
	runtime.LockOSThread()
	json := C.CString(string(read(os.Args[1])))
	params := read(os.Args[2])
	name := C.CString("data")
	starts := []C.mx_uint{0, 2}
	dims := []C.mx_uint{1, 3}
	var predictor C.PredictorHandle
	check(C.MXPredCreate(json, unsafe.Pointer(&params[0]), C.int(len(params)), 1, 0,
		1, &name, &starts[0], &dims[0], &predictor))

	input := []C.mx_float{1, 2, 3}
	check(C.MXPredSetInput(predictor, name, &input[0], C.mx_uint(len(input))))
	check(C.MXPredForward(predictor))
	var shape *C.mx_uint
	var rank C.mx_uint
	check(C.MXPredGetOutputShape(predictor, 0, &shape, &rank))
	output := make([]C.mx_float, unsafe.Slice(shape, rank)[1])
	check(C.MXPredGetOutput(predictor, 0, &output[0], C.mx_uint(len(output))))
	fmt.Println(output)

	fmt.Println(C.MXPredSetInput(predictor, C.CString("image"), &input[0], 3), lastError())
	check(C.MXPredFree(predictor))
}
