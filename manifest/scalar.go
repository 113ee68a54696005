package manifest

import (
	"encoding/base64"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"
)

// scalar returns what kubectl's YAML 1.1 parser makes of a node: nil, a bool, an int64, a float64 or a string.
// Its errors never hold the value.
func scalar(n *yaml.Node) (any, error) {
	if n.Style == 0 {
		return plainScalar(n.Value), nil
	}
	if n.Style&yaml.TaggedStyle == 0 {
		return n.Value, nil
	}
	value, fits := plainScalar(n.Value), false
	switch n.Tag {
	case "!!binary":
		data, err := base64.StdEncoding.DecodeString(n.Value)
		if err != nil || !utf8.Valid(data) {
			return nil, errors.New("a !!binary value is not base64 of UTF-8 text: remove the tag to keep it as base64")
		}
		return string(data), nil
	case "!!null":
		fits = value == nil
	case "!!bool":
		_, fits = value.(bool)
	case "!!int":
		_, fits = value.(int64)
	case "!!float":
		if i, ok := value.(int64); ok {
			value = float64(i)
		}
		_, fits = value.(float64)
	default:
		return n.Value, nil
	}
	if !fits {
		return nil, errors.Errorf("the value is not a %s: correct it or remove the tag", n.Tag)
	}
	return value, nil
}

// plainScalar resolves unquoted text. Dates stay text.
func plainScalar(text string) any {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return nil
	case "y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return true
	case "n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return false
	case ".nan", ".NaN", ".NAN":
		return math.NaN()
	case ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF":
		return math.Inf(1)
	case "-.inf", "-.Inf", "-.INF":
		return math.Inf(-1)
	}
	switch c := text[0]; {
	case c == '.':
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return f
		}
	case c == '+', c == '-', '0' <= c && c <= '9':
		return number(text)
	}
	return text
}

// number returns text as a number, or unchanged if it is none.
func number(text string) any {
	if strings.Trim(text, "0123456789abcdefABCDEFxXoO_+-.") != "" {
		return text
	}
	digits := strings.ReplaceAll(text, "_", "")
	if i, err := strconv.ParseInt(digits, 0, 64); err == nil {
		return i
	}
	if u, err := strconv.ParseUint(digits, 0, 64); err == nil {
		return float64(u)
	}
	if f, err := strconv.ParseFloat(digits, 64); err == nil {
		return f
	}
	if bits, ok := strings.CutPrefix(digits, "0b"); ok {
		if i, err := strconv.ParseInt(bits, 2, 64); err == nil {
			return i
		}
	}
	return text
}

// jsonNumber returns f as it comes back from JSON, where 1.0 is the integer 1.
func jsonNumber(f float64) (any, error) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return nil, errors.New("JSON cannot hold this number: put it in quotes")
	}
	if i, err := strconv.ParseInt(strconv.FormatFloat(f, 'f', -1, 64), 10, 64); err == nil {
		return i, nil
	}
	return f, nil
}

// mappingKey returns the string that kubectl makes of a key.
func mappingKey(n *yaml.Node) (string, error) {
	if n.Kind != yaml.ScalarNode {
		return "", errors.New("a key is a mapping or a list: render {{ templates }} first, or quote the text")
	}
	value, err := scalar(n)
	switch value := value.(type) {
	case string:
		return value, nil
	case bool:
		return strconv.FormatBool(value), nil
	case int64:
		return strconv.FormatInt(value, 10), nil
	case float64:
		return strings.NewReplacer("+Inf", ".inf", "-Inf", "-.inf", "NaN", ".nan").Replace(strconv.FormatFloat(value, 'g', -1, 32)), nil
	}
	if err == nil {
		err = errors.New("a key is empty or null: put it in quotes")
	}
	return "", err
}
