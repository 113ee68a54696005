package saved

import "github.com/davit/davit/internal/errs"

// Handle is embedded in planfile.Plan. It must export no field or method, since the plan would gain it.
type Handle struct{ file *File }

func (h *Handle) handle() *Handle { return h }

type holder[T any] interface {
	*T
	handle() *Handle
}

// Wrap returns a planfile.Plan that holds f, or nil if that is.
func Wrap[T any, P holder[T]](f *File) P {
	if f == nil {
		return nil
	}
	p := P(new(T))
	p.handle().file = f
	return p
}

// Unwrap returns the file in a planfile.Plan. For a nil or zero one it returns an empty file, and an error.
func Unwrap[T any, P holder[T]](p P) (*File, error) {
	if p == nil || p.handle().file == nil {
		return &File{}, errs.Invalid("the saved plan is nil or empty: make one with Plan, or read one with planfile.ReadFile")
	}
	return p.handle().file, nil
}
