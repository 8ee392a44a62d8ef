add_native_module(keywords spotter.cc)
