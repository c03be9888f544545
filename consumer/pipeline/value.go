package pipeline

import "slices"

// Value stands for a T that each run will have: its input, a step's output, or
// several of those together.
type Value[T any] struct {
	builder *Builder // nil if a part of it is missing or foreign
	needs   []int
	get     func(*Report) T
}

// In returns the value in a finished run, and whether the steps behind it
// succeeded there.
func (v Value[T]) In(r *Report) (value T, ok bool) {
	if v.builder == nil || v.builder != r.builder || !r.succeeded(v.needs) {
		return value, false
	}
	return v.get(r), true
}

// Pair is two values.
type Pair[A, B any] struct {
	First  A
	Second B
}

// Both lets a step take two values.
func Both[A, B any](a Value[A], b Value[B]) Value[Pair[A, B]] {
	both := a.After(b)
	return Value[Pair[A, B]]{both.builder, both.needs, func(r *Report) Pair[A, B] { return Pair[A, B]{a.get(r), b.get(r)} }}
}

// All lets a step take one or more values of one type.
func All[T any](first Value[T], more ...Value[T]) Value[[]T] {
	values, all := append([]Value[T]{first}, more...), first
	for _, v := range more {
		all = all.After(v)
	}
	return Value[[]T]{all.builder, all.needs, func(r *Report) []T {
		list := make([]T, len(values))
		for i, v := range values {
			list[i] = v.get(r)
		}
		return list
	}}
}

// Dependency is a [Value] of any type.
type Dependency interface{ origin() (*Builder, []int) }

func (v Value[T]) origin() (*Builder, []int) { return v.builder, v.needs }

// After returns v as it is once the steps behind others have succeeded too.
func (v Value[T]) After(others ...Dependency) Value[T] {
	for _, other := range others {
		if other == nil {
			return Value[T]{}
		}
		builder, needs := other.origin()
		if builder != v.builder {
			return Value[T]{}
		}
		v.needs = slices.Concat(v.needs, needs)
	}
	return v
}
