// Lets libraries of operators that are also Python extensions, as torchvision's are, load without Python.
//
// They link to libtorch_python.so, which cannot load here. The bridge has that name as its soname, so the loader takes
// the bridge for it. Only an extension's entry point, which Python alone calls, uses Python. Its functions are bound
// lazily and so never, but the objects that pybind11 refers to must have addresses at load.

#ifdef __linux__
#pragma GCC visibility push(default)
extern "C" {
char PyBaseObject_Type, PyByteArray_Type, PyCFunction_Type, PyCapsule_Type, PyDict_Type, PyFloat_Type,
    PyInstanceMethod_Type, PyMethod_Type, PyModule_Type, PyProperty_Type, PyType_Type;
char _Py_FalseStruct, _Py_NoneStruct, _Py_NotImplementedStruct, _Py_TrueStruct;
void *PyExc_BufferError, *PyExc_ImportError, *PyExc_IndexError, *PyExc_MemoryError, *PyExc_OverflowError,
    *PyExc_RuntimeError, *PyExc_SystemError, *PyExc_TypeError, *PyExc_ValueError;
}
#pragma GCC visibility pop
#endif
