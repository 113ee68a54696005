package helm

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	chart "helm.sh/helm/v4/pkg/chart/v2"

	"github.com/davit/davit/contrib/internal/oci"
	"github.com/davit/davit/contrib/internal/once"
)

const schemaFile = "values.schema.json"

// schemaCache compiles each values schema once, which also downloads what it refers to only once.
type schemaCache struct {
	mu      sync.Mutex
	entries map[string]*once.Value[*jsonschema.Schema]
}

func (c *schemaCache) compile(ctx context.Context, text []byte, fetch fetcher) (*jsonschema.Schema, error) {
	c.mu.Lock()
	if c.entries == nil {
		c.entries = map[string]*once.Value[*jsonschema.Schema]{}
	}
	entry := c.entries[string(text)]
	if entry == nil {
		entry = new(once.Value[*jsonschema.Schema])
		c.entries[string(text)] = entry
	}
	c.mu.Unlock()

	return entry.Get(ctx, func(ctx context.Context) (*jsonschema.Schema, error) {
		doc, err := parseSchema(text)
		if err != nil {
			return nil, invalid(err)
		}
		compiler := jsonschema.NewCompiler()
		compiler.UseLoader(refLoader(func(ref string) (any, error) { return loadRef(ref, fetch) }))
		if err := compiler.AddResource("file:///"+schemaFile, doc); err != nil {
			return nil, invalid(err)
		}
		schema, err := compiler.Compile("file:///" + schemaFile)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return schema, invalid(err)
	})
}

type refLoader func(ref string) (any, error)

func (f refLoader) Load(ref string) (any, error) { return f(ref) }

// fetcher downloads a schema that another refers to.
type fetcher func(url string) ([]byte, error)

func loadRef(ref string, fetch fetcher) (any, error) {
	if strings.HasPrefix(ref, "urn:") {
		return true, nil // as in Helm, a name that cannot be looked up allows anything
	}
	data, err := fetch(ref)
	if err != nil {
		return nil, err
	}
	return parseSchema(data)
}

func downloadSchema(ctx context.Context, url string, access oci.Access) ([]byte, error) {
	address, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	return download(ctx, address, address, access)
}

func parseSchema(text []byte) (any, error) {
	if err := checkText(text); err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(bytes.NewReader(text))
}

// violations checks the values of c and of its sub-charts against their schemas.
func (c *schemaCache) violations(ctx context.Context, ch *chart.Chart, vals table, path []string, fetch fetcher) ([]string, error) {
	var found []string
	if ch.Schema != nil {
		file := ch.ChartFullPath() + "/" + schemaFile
		schema, err := c.compile(ctx, ch.Schema, fetch)
		if err != nil {
			return nil, errors.Wrap(err, file)
		}
		var failure *jsonschema.ValidationError
		if err := schema.Validate(vals); errors.As(err, &failure) {
			for _, text := range describeFailure(failure, path) {
				found = append(found, text+" ("+file+")")
			}
			slices.Sort(found)
		}
	}
	for _, sub := range ch.Dependencies() {
		scoped, _ := vals[sub.Name()].(table)
		more, err := c.violations(ctx, sub, scoped, append(slices.Clip(path), sub.Name()), fetch)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
	}
	return slices.Compact(found), nil
}

// describeFailure lists the causes, without the strings that were refused: they may be secret.
func describeFailure(failure *jsonschema.ValidationError, path []string) []string {
	var lines []string
	for _, cause := range failure.Causes {
		lines = append(lines, describeFailure(cause, path)...)
	}
	if len(lines) > 0 {
		return lines
	}
	var text string
	switch k := failure.ErrorKind.(type) {
	case *kind.Pattern:
		text = fmt.Sprintf("does not match the pattern %q", k.Want)
	case *kind.Format:
		text = "is not a valid " + k.Want
	default:
		text = k.LocalizedString(message.NewPrinter(language.English))
	}
	if where := strings.Join(slices.Concat(path, failure.InstanceLocation), "."); where != "" {
		text = where + ": " + text
	}
	return []string{text}
}
