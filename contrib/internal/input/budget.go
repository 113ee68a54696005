package input

import (
	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"

	"github.com/davit/davit/contrib/internal/limit"
)

// Budget is what the files of one rendering may come to, with their aliases expanded.
type Budget struct {
	MaxBytes, MaxValues int

	bytes, values int
	err           error
}

// Spend counts bytes of text, and keys and values, and returns Err.
func (b *Budget) Spend(bytes, values int) error {
	const remedy = "split the input, or use fewer aliases and references"
	b.bytes, b.values = b.bytes+bytes, b.values+values
	switch {
	case b.err != nil:
	case b.bytes > b.MaxBytes:
		b.err = errors.Errorf("the input expands to over the limit of %d MiB: %s", b.MaxBytes>>20, remedy)
	case b.values > b.MaxValues:
		b.err = errors.Errorf("the input expands to over the limit of %d keys and values: %s", b.MaxValues, remedy)
	}
	return b.err
}

// Err returns the first limit that was passed, or nil.
func (b *Budget) Err() error { return b.err }

// Copy counts one more copy of a tree, and returns Err.
func (b *Budget) Copy(n *yaml.Node) error { return b.tree(n, 0, true) }

// tree counts a tree's nodes. Their text counts only in a copy, since the file's size covers the original.
func (b *Budget) tree(n *yaml.Node, depth int, isCopy bool) error {
	if n.Kind == yaml.AliasNode {
		n, isCopy = n.Alias, true
	}
	if depth > limit.Depth && b.err == nil {
		b.err = errors.Errorf("nesting is over the limit of %d levels: look for a value that contains itself", limit.Depth)
	}
	size := 0
	if isCopy {
		size = len(n.Value)
	}
	err := b.Spend(size, 1)
	for i := 0; i < len(n.Content) && err == nil; i++ {
		err = b.tree(n.Content[i], depth+1, isCopy)
	}
	return err
}
