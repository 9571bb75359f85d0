//! The files beside a vocabulary that change how it is applied, read as `transformers` reads them.

use super::FILE_LIMIT;
use crate::{hub::Source, json, text};
use burnmark_core::{Error, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};
use tokenizers::{
    AddedToken, NormalizerWrapper::BertNormalizer, PreTokenizerWrapper::ByteLevel, Tokenizer,
};

const FILE: &str = "tokenizer_config.json";
/// Settings that are implemented for this value alone.
const FIXED: [(&str, &str); 3] = [
    ("truncation_side", "right"),
    ("padding_side", "right"),
    ("split_special_tokens", "false"),
];
/// How the names of the classes begin that apply `vocab.txt` as BERT's does.
const LIKE_BERT: [&str; 8] = [
    "BertTokenizer",
    "DistilBert",
    "Electra",
    "MobileBert",
    "SqueezeBert",
    "ConvBert",
    "RetriBert",
    "DPR",
];
/// The classes that take `tokenizer.json` as it is.
const GENERAL: [&str; 2] = ["PreTrainedTokenizerFast", "TokenizersBackend"];

/// What the settings lie beside.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// `vocab.txt`.
    Vocabulary,
    /// A `tokenizer.json`, which holds the whole procedure.
    Described,
    /// RoBERTa's, in either form.
    BytePairs,
}

impl Kind {
    /// The names that its special tokens must have.
    fn tokens(self) -> &'static [(&'static str, &'static str)] {
        let bert = &[
            ("cls_token", "[CLS]"),
            ("sep_token", "[SEP]"),
            ("unk_token", "[UNK]"),
        ];
        match self {
            Self::Vocabulary => bert,
            Self::Described => &bert[..2],
            Self::BytePairs => &[("cls_token", "<s>"), ("sep_token", "</s>")],
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    add_prefix_space: Option<bool>,
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
    tokenize_chinese_chars: Option<bool>,
    tokenizer_class: Option<String>,
    added_tokens_decoder: Option<BTreeMap<u32, Token>>,
    additional_special_tokens: Value,
    extra_special_tokens: Value,
    #[serde(skip)]
    added: Vec<AddedToken>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Token {
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: Option<bool>,
    special: bool,
}

impl Settings {
    pub fn read(source: &Source, kind: Kind) -> Result<Self> {
        let mut settings = read_checked(source, FILE, kind)?;
        let special = settings.special_tokens();
        if let Some(tokens) = settings.added_tokens_decoder.take() {
            settings.added.extend(tokens.into_values().map(|it| {
                let token = AddedToken::from(it.content, it.special).single_word(it.single_word);
                let token = token.lstrip(it.lstrip).rstrip(it.rstrip);
                token.normalized(it.normalized.unwrap_or(!it.special))
            }));
        } else {
            // Older versions kept these in two files of their own.
            let ids = optional::<BTreeMap<String, u32>>(source, "added_tokens.json")?;
            let mut ids = Vec::from_iter(ids.into_iter().flat_map(|(ids, _)| ids));
            ids.sort_by_key(|&(_, id)| id);
            for (content, _) in ids {
                let is_special = special.contains(&content);
                settings.added.push(AddedToken::from(content, is_special));
            }
            let map = read_checked(source, "special_tokens_map.json", kind)?;
            settings.add_special(map.special_tokens());
        }
        settings.add_special(special);
        Ok(settings)
    }

    fn special_tokens(&self) -> Vec<String> {
        let lists = [&self.additional_special_tokens, &self.extra_special_tokens];
        let tokens = lists.into_iter().filter_map(Value::as_array).flatten();
        tokens.map(content).collect()
    }

    fn add_special(&mut self, tokens: Vec<String>) {
        for token in tokens {
            if self.added.iter().all(|added| added.content != token) {
                self.added.push(AddedToken::from(token, true));
            }
        }
    }

    pub fn apply(&self, mut tokenizer: Tokenizer) -> tokenizers::Result<Tokenizer> {
        let is_general = GENERAL.contains(&self.tokenizer_class.as_deref().unwrap_or_default());
        if let Some(&BertNormalizer(mut rules)) = tokenizer.get_normalizer().filter(|_| !is_general)
        {
            rules.lowercase = self.do_lower_case.unwrap_or(rules.lowercase);
            rules.strip_accents = self.strip_accents.or(rules.strip_accents);
            rules.handle_chinese_chars = self
                .tokenize_chinese_chars
                .unwrap_or(rules.handle_chinese_chars);
            tokenizer.with_normalizer(Some(rules))?;
        }
        if let Some(&ByteLevel(rules)) = tokenizer.get_pre_tokenizer().filter(|_| !is_general) {
            let adds_space = self.add_prefix_space.unwrap_or(rules.add_prefix_space);
            tokenizer.with_pre_tokenizer(Some(rules.add_prefix_space(adds_space)));
        }
        let known = tokenizer.get_added_vocabulary().get_vocab();
        let new = self
            .added
            .iter()
            .filter(|it| !known.contains_key(&it.content));
        let new = Vec::from_iter(new.cloned());
        tokenizer.add_tokens(new)?;
        Ok(tokenizer)
    }

    pub fn write(tokenizer: &Tokenizer, folder: &Path) -> Result<()> {
        if let Some(ByteLevel(rules)) = tokenizer.get_pre_tokenizer() {
            let settings = json!({
                "tokenizer_class": "RobertaTokenizer",
                "add_prefix_space": rules.add_prefix_space,
            });
            return json::write(&folder.join(FILE), &settings);
        }
        let rules = match tokenizer.get_normalizer() {
            Some(BertNormalizer(rules)) => Some(rules),
            _ => None,
        };
        let settings = json!({
            "do_lower_case": rules.map(|it| it.lowercase),
            "strip_accents": rules.and_then(|it| it.strip_accents),
            "tokenize_chinese_chars": rules.map(|it| it.handle_chinese_chars),
        });
        json::write(&folder.join(FILE), &settings)
    }
}

/// Refuses a setting that would change the ids in a way that is not implemented.
fn read_checked(source: &Source, name: &str, kind: Kind) -> Result<Settings> {
    let Some((all, path)) = optional::<Value>(source, name)? else {
        return Ok(Settings::default());
    };
    let refusal = |key: &str, remedy: String| {
        let value = text::quoted(&content(&all[key]));
        Err(Error::input(
            &path,
            format!("`{key}` is {value}, which is not implemented; {remedy}"),
        ))
    };
    for &(key, usual) in kind.tokens().iter().chain(&FIXED) {
        if !all[key].is_null() && content(&all[key]) != usual {
            return refusal(key, format!("use a tokenizer for which it is {usual}"));
        }
    }
    let is_like_bert = |class: &str| LIKE_BERT.iter().any(|start| class.starts_with(start));
    if kind == Kind::Vocabulary && !all["tokenizer_class"].as_str().is_none_or(is_like_bert) {
        return refusal("tokenizer_class", "use a model with BertTokenizer".into());
    }
    let settings = Settings::deserialize(&all);
    settings.map_err(|cause| Error::input(&path, format!("{cause}; correct it")))
}

fn optional<T: DeserializeOwned>(source: &Source, name: &str) -> Result<Option<(T, PathBuf)>> {
    let read = |path: PathBuf| {
        let (text, _) = text::read(&path, FILE_LIMIT)?;
        Ok((json::parse(&path, &text, "a tokenizer's settings")?, path))
    };
    source.optional_file(name)?.map(read).transpose()
}

/// A token is written as its text, or as an object with that as `content`.
fn content(value: &Value) -> String {
    json::plain(value.get("content").unwrap_or(value))
}
