package manifest

// Int is a value that must stay an integer, like those of Helm's --set. A chart gets any other small integer as a
// float, as from a file of values. The type lasts through merging, and when stored values are reused.
type Int int64

// Float is a value that must stay a float though it may be whole, like 1.0 in a file of values for a Timoni module.
// The type lasts as that of [Int] does.
type Float float64

// TypedValues returns a copy of Values, as MergeValues makes it, in which the numbers that the user gave as an
// [Int] or a [Float] have that type. It is for a source to which the difference matters.
func (in Input) TypedValues() Values {
	values := MergeValues(in.Values)
	if unmarked, err := (&cloner{keepTypes: true}).clone(values, 0); err == nil {
		values = unmarked.(Values)
	}
	retype(values, in.typed)
	return values
}

// untyped returns the input as sources get it: most of them know only int64 and float64.
func (in Input) untyped() (Input, error) {
	var c cloner
	plain, err := c.clone(in.Values, 0)
	if err == nil && c.sawTypes {
		in.typed, in.Values = in.TypedValues(), plain.(Values)
	}
	return in, err
}

// retype gives value the types of typed, except where a source that wraps another has changed a number.
func retype(value, typed any) any {
	switch typed := typed.(type) {
	case Int:
		if value == int64(typed) {
			return typed
		}
	case Float:
		if value == float64(typed) {
			return typed
		}
	case Values:
		fields, _ := value.(Values)
		for key, item := range fields {
			fields[key] = retype(item, typed[key])
		}
	case []any:
		items, _ := value.([]any)
		for i := range min(len(items), len(typed)) {
			items[i] = retype(items[i], typed[i])
		}
	}
	return value
}
