package contentguard

import "strings"

// personalRules are off by default: source code and git history are full of e-mail addresses.
func personalRules() []rule {
	return []rule{
		{name: "email", pattern: `[\w.+-]{1,64}@((?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,})\b`, real: realDomain},
		{name: "card", pattern: `(?:^|[^\w.-])((?:4\d|5[1-5]|2[2-7]|3[47]|6[05])\d\d(?:[ -]?\d){11,12})(?:[^\w-]|$)`, real: passesLuhn},
		{name: "iban", pattern: `\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b`, real: passesMod97},
		{name: "ssn", pattern: `(?:^|[^\w-])(\d{3}-\d\d-\d{4})(?:[^\w-]|$)`, real: assignable},
		{name: "phone", pattern: `(?:^|[\s"'(:])(\+[1-9]\d{0,2}[ -]\(?\d{1,4}\)?(?:[ -]?\d){6,9})\b`},
	}
}

func realDomain(domain string) bool {
	labels := strings.Split(strings.ToLower(domain), ".")
	switch labels[len(labels)-1] {
	case "test", "example", "invalid", "localhost", "png", "jpg", "svg", "js":
		return false
	}
	return labels[len(labels)-2] != "example"
}

func passesLuhn(number string) bool {
	sum, double := 0, false
	for i := len(number) - 1; i >= 0; i-- {
		digit := int(number[i] - '0')
		if digit > 9 {
			continue
		}
		if double {
			digit = digit*2%10 + digit/5
		}
		sum, double = sum+digit, !double
	}
	return sum%10 == 0
}

func passesMod97(iban string) bool {
	iban = strings.ReplaceAll(iban, " ", "")
	rest := 0
	for _, c := range iban[4:] + iban[:4] {
		if c <= '9' {
			rest = (rest*10 + int(c-'0')) % 97
		} else {
			rest = (rest*100 + int(c-'A') + 10) % 97
		}
	}
	return len(iban) >= 15 && rest == 1
}

func assignable(ssn string) bool {
	return ssn[:3] != "000" && ssn[:3] != "666" && ssn[0] != '9' && ssn[4:6] != "00" && ssn[7:] != "0000"
}
