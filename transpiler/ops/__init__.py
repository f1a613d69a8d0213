"""The operations, one module a family: public function, type rule, effects, layouts and C++ together."""
