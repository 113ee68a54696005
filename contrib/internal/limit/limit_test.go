package limit_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/internal/limit"
)

func TestLimitsAreThoseOfPackageManifest(t *testing.T) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "../../../manifest/limits.go", nil, 0)
	require.NoError(t, err)
	// The constants need neither the imports nor the other files, whose absence is all that the errors say.
	theirs, _ := (&types.Config{Error: func(error) {}}).Check("manifest", files, []*ast.File{file}, nil)

	for name, ours := range map[string]int{
		"maxBytes": limit.Bytes, "maxValuesBytes": limit.ValuesBytes, "maxObjects": limit.Objects, "maxDocuments": limit.Documents,
		"maxDepth": limit.Depth, "maxMarks": limit.Marks, "maxWeight": limit.Weight, "mapWeight": limit.MapWeight,
	} {
		constant, ok := theirs.Scope().Lookup(name).(*types.Const)
		require.True(t, ok, "manifest/limits.go has no constant %s", name)
		assert.Equal(t, constant.Val().String(), strconv.Itoa(ours), name)
	}
}
