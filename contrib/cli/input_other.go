//go:build !unix

package cli

import (
	"context"
	"io"
)

// awaitInput cannot tell here whether a read would block.
func awaitInput(context.Context, io.Reader) bool { return false }
