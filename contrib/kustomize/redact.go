package kustomize

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/davit/davit/contrib/internal/input"
)

// secretValues returns the values of a Secret, but for those so short that hiding them would garble a message.
func secretValues(root *yaml.Node) (values []string) {
	const shortest = 6
	if kind := input.Value(root, "kind"); kind == nil || kind.Value != "Secret" {
		return nil
	}
	for _, field := range []string{"data", "stringData"} {
		for _, value := range input.Entries(input.Value(root, field)) {
			if len(value.Value) >= shortest {
				values = append(values, value.Value)
			}
		}
	}
	return values
}

// redact takes out of kustomize's message the input that it quotes, which may be secret, and the added components.
func redact(message string, secrets []string) string {
	// The error of a component is in quotes, once more for each component around it.
	for quoted := regexp.MustCompile(`accumulateDirectory: ("(?:[^"\\]|\\.)*")`); ; {
		at := quoted.FindStringSubmatchIndex(message)
		if at == nil {
			break
		}
		inner, _ := strconv.Unquote(message[at[2]:at[3]])
		message = message[:at[0]] + inner + message[at[1]:]
	}
	for _, quoted := range []string{
		"(?s)(with config: )`\n.*\n`", `(\[patch: )"(?:[^"\\]|\\.)*"`, "(cannot unmarshal !!\\w+ )`[^`]*`",
		`(?s)(invalid utf8 bytes|is not a valid key name|node contents:|invalid document separator:|unknown anchor ).*`,
		`(?s)(Too many possible referral targets to referrer:|at the same time|one of patch and path in|: decoding |JsonOp=|a target for patch ).*`,
	} {
		message = regexp.MustCompile(quoted).ReplaceAllString(message, "${1}(hidden)")
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "(hidden)")
		}
	}
	separator := string(filepath.Separator)
	return strings.NewReplacer(separator+mergeComponent, "", separator+jsonComponent, "").Replace(message)
}
