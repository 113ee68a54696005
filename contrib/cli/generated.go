package cli

import "github.com/spf13/pflag"

// generatedFlags are about the passwords and certificates that a chart makes up.
type generatedFlags struct {
	keepGenerated bool
	regenerate    []string
}

func (f *generatedFlags) addGeneratedFlags(set *pflag.FlagSet) {
	set.BoolVar(&f.keepGenerated, "keep-generated", false, "keep the passwords and certificates that a chart generates; stays on for the release")
	set.StringArrayVar(&f.regenerate, "regenerate", nil, "generate a kept value anew, by its `name`: Secret/NAME:KEY, Secret/NAME or all; repeatable")
}
