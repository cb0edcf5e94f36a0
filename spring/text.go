package spring

import (
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
)

// text returns the value of k with its placeholders replaced.
func (k key) text() string { return k.expand(k.take()) }

func (k key) expand(v *value) string {
	if v == nil {
		return ""
	}
	if v.rank == envRank && !k.mayHoldPassword() {
		k.check(settings.CheckVariable(v.text))
	}
	text := k.replacePlaceholders(v.text)
	if v.rank < envRank {
		k.checkMavenToken(text)
	}
	if isProperties(v.Source) && !k.isPassword() && settings.CheckQuotes(v.text) != nil {
		k.warn("is in quotes, which a .properties file keeps as part of the value, in Spring too")
	}
	if v.garbled {
		k.warn(`looks like UTF-8, but is read as ISO-8859-1, as Boot reads it; write its characters as \uXXXX`)
	}
	if encrypted.MatchString(text) {
		k.warn("looks encrypted for Spring Cloud Config or Jasypt; Warren does not decrypt it, and uses it as it is")
	}
	k.check(configfile.CheckText(text))
	return text
}

var encrypted = regexp.MustCompile(`^(\{cipher\}|ENC\(.*\)$)`)

func (k key) isUnder(path ...string) bool {
	return len(k.path) >= len(path) && slices.Equal(k.path[:len(path)], path)
}

// isPrivate reports whether k belongs to the connection. No message quotes such
// a value, since one wrong indentation can put the password into any of them.
func (k key) isPrivate() bool { return k.isUnder("spring", "rabbitmq") || k.isUnder("spring", "ssl") }

func (k key) isPassword() bool { return k.isPrivate() && strings.HasSuffix(k.name(), "password") }

func (k key) mayHoldPassword() bool {
	return k.isPassword() || k.isUnder("spring", "rabbitmq", "addresses")
}

// isLabel reports whether k only describes the sender, and so routes nothing.
func (k key) isLabel() bool {
	return k.isUnder("spring", "application", "name") || k.isUnder("rabbitmq", "auto-config", "info-headers")
}

// variableName matches what is clearly the name of a variable or a property, and
// not a piece of a password that happens to stand between ${ and }.
var variableName = regexp.MustCompile(`^([A-Z][A-Z0-9_]*|[a-z][\w-]*([._][\w-]+)+)$`)

func (k key) replacePlaceholders(written string) string {
	expander := &k.env.placeholders
	if k.mayHoldPassword() {
		expander = &k.env.passwordPlaceholders
	}
	text, unresolved, err := expander.Expand(written)
	switch {
	case err != nil && k.mayHoldPassword():
		k.fail("its placeholders form a cycle or are over a limit")
	case err != nil:
		k.check(err)
	case len(unresolved) > 0:
		placeholder := "${" + unresolved[0] + "}"
		if len(placeholder) > 128 || k.mayHoldPassword() && placeholder != text && !variableName.MatchString(unresolved[0]) {
			placeholder = "a placeholder"
		}
		k.env.unresolved[k.String()] = placeholder
		k.warn("%s has no value, and stays as text", placeholder)
	}
	return text
}

// A token of Maven's is a name between two @. In a login or an address, where @
// is common, it counts only if no letter or digit touches it.
var (
	mavenToken     = regexp.MustCompile(`@[A-Za-z][\w.-]*@`)
	loneMavenToken = regexp.MustCompile(`(^|[^\pL\pN])@[A-Za-z][\w.-]*@($|[^\pL\pN])`)
)

// checkMavenToken reports a value that the Java service only ever sees filled in.
func (k key) checkMavenToken(text string) {
	const problem = "has a token, %.64s, that Maven fills in when it builds; load the built file in target/classes, or set this key in the environment"
	token := mavenToken.FindString(text)
	if k.isPrivate() {
		token = "of the form @name@"
	}
	switch {
	case !mavenToken.MatchString(text), k.isPrivate() && !loneMavenToken.MatchString(text):
	case k.isPassword(), k.isLabel():
		k.warn(problem, token)
	default:
		k.fail(problem, token)
	}
}
