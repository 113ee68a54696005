//go:build !unix

package programs

import (
	"context"

	"github.com/pkg/errors"
)

func lock(context.Context, string) (func(), error) {
	return nil, errors.New("installing programs needs Linux or macOS")
}
