package manifest

import "github.com/davit/davit/internal/fields"

// ReadValues reads YAML or JSON files of values and merges them in order, as MergeValues does.
func ReadValues(paths ...string) (Values, error) {
	var found findings
	merged := Values{}
	for _, name := range paths {
		data, err := readFile(hostFS{}, name, maxValuesBytes)
		if err != nil {
			found.add(err)
			continue
		}
		values, err := ParseValues(name, data)
		found.add(err)
		mergeInto(merged, values)
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	return merged, nil
}

// ParseValues reads values from YAML or JSON text; errors call it name. Several documents are merged in order.
// Empty text gives an empty map.
func ParseValues(name string, data []byte) (Values, error) {
	if len(data) > maxValuesBytes {
		return nil, fileError(name, tooManyBytes(maxValuesBytes))
	}
	l := loader{values: true}
	if err := l.addFile(name, data); err != nil {
		return nil, err
	}
	merged := Values{}
	for _, doc := range l.docs {
		if _, err := cost(doc); err != nil {
			return nil, err
		}
		root, value, err := l.decode(doc, &l.findings)
		if err != nil {
			return nil, err
		}
		if values, ok := value.(map[string]any); ok {
			mergeInto(merged, values)
		} else if value != nil {
			l.failf(doc.at(root.Line), "found %s where values belong: write key: value on each line", typeName(value))
		}
	}
	if err := l.err(); err != nil {
		return nil, err
	}
	return merged, nil
}

// MergeValues returns the layers merged deeply, later over earlier: mappings key by key, while a list or a scalar
// replaces what was there. A null is kept, so that it can remove the source's default. Integers of any Go type
// but [Int] become int64. The result is never nil and shares nothing with the layers.
func MergeValues(layers ...Values) Values {
	merged := Values{}
	for _, layer := range layers {
		mergeInto(merged, cloneValues(layer))
	}
	return merged
}

// ResolveValues returns the user's values over a source's defaults, as Bundle.Values holds them. It is MergeValues,
// except that a null in the user's values removes the key, at any depth.
func ResolveValues(defaults, user Values) Values {
	resolved := MergeValues(defaults, user)
	removeNulls(resolved, cloneValues(user))
	return resolved
}

// cloneValues copies values. One that JSON cannot hold is marked, for Render to refuse.
func cloneValues(values Values) Values {
	out := make(Values, len(values))
	for key, value := range values {
		copied, err := (&cloner{keepTypes: true}).clone(value, 1)
		if err != nil {
			copied = unusable{err}
		}
		out[key] = copied
	}
	return out
}

// unusable stands for a value that JSON cannot hold.
type unusable struct{ cause error }

func (u unusable) MarshalJSON() ([]byte, error) { return nil, u.cause }

// mergeInto merges src into dst, which takes over its parts.
func mergeInto(dst, src Values) {
	for key, value := range src {
		from, isMap := value.(map[string]any)
		if to := fields.Map(dst, key); isMap && to != nil {
			mergeInto(to, from)
		} else {
			dst[key] = value
		}
	}
}

func removeNulls(from, user Values) {
	for key, value := range user {
		if value == nil {
			delete(from, key)
		} else if inner, ok := value.(map[string]any); ok {
			removeNulls(fields.Map(from, key), inner)
		}
	}
}
