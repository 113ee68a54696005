// Package leaves copies values while it changes their scalars.
package leaves

import "github.com/davit/davit/manifest"

// Map copies maps and lists, none of which it leaves nil, and passes each scalar of type T through f.
func Map[T, U any](values manifest.Values, f func(T) U) manifest.Values {
	return walk(values, f).(manifest.Values)
}

func walk[T, U any](value any, f func(T) U) any {
	switch value := value.(type) {
	case manifest.Values:
		out := make(manifest.Values, len(value))
		for key, inner := range value {
			out[key] = walk(inner, f)
		}
		return out
	case []any:
		out := make([]any, len(value))
		for i, inner := range value {
			out[i] = walk(inner, f)
		}
		return out
	case T:
		return f(value)
	}
	return value
}
