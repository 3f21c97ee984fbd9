//! What a person sees. A terminal that has gone away is no reason to stop a cluster, so writing never fails.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::path::Path;
use std::time::Instant;

use crate::error::{Error, Result};

/// Prints a command's result.
pub fn answer(text: impl Display) {
    let _ = writeln!(stdout(), "{text}");
}

/// Prints progress or a failure, as one line. It may quote other programs, so control characters are left out.
pub fn note(text: impl Display) {
    let _ = writeln!(stderr(), "{}", plain(&text.to_string()));
}

/// Asks for a yes, or gives `None` if there is no terminal to ask on.
pub fn confirm(question: &str) -> Result<Option<bool>> {
    if !stdin().is_terminal() {
        return Ok(None);
    }
    // On the standard error, which is the terminal even when the output has gone to a file.
    let mut answer = String::new();
    let asked = write!(stderr(), "{} [y/N] ", plain(question)).and_then(|()| stdin().read_line(&mut answer));
    asked.map_err(Error::system("ask"))?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

pub fn plain(text: &str) -> String {
    text.trim_end().replace(char::is_control, " ")
}

/// A path in a form that can be pasted into a shell.
pub fn quoted(path: &Path) -> String {
    let text = plain(&path.to_string_lossy());
    let is_safe = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_safe { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A number of bytes, for people.
pub fn size(bytes: i64) -> String {
    let (unit, shift) =
        [("GiB", 30), ("MiB", 20)].into_iter().find(|(_, shift)| bytes >> shift > 0).unwrap_or(("KiB", 10));
    format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift))
}

/// Does one step of a start, and says so when it is done. Steps may overlap.
pub async fn step<T>(done: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let began = Instant::now();
    let result = work.await?;
    note(format_args!("  {done} ({:.2} s)", began.elapsed().as_secs_f64()));
    Ok(result)
}

/// Lines `rows` up under `headings`.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    columns(std::iter::once(headings.map(String::from)).chain(rows).map(Vec::from).collect())
}

/// Lines up rows that have as many cells as the first.
pub fn columns(mut rows: Vec<Vec<String>>) -> String {
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in &mut rows {
        for (cell, width) in row.iter_mut().zip(&mut widths) {
            *cell = plain(cell);
            *width = cell.chars().count().max(*width);
        }
    }
    // Not `format!`, which panics at a width beyond 65,535.
    let pad = |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.chars().count() + 3);
    rows.iter().map(|row| format!("{}\n", row.iter().zip(&widths).map(pad).collect::<String>().trim_end())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_quoted_only_if_a_shell_would_misread_it() {
        let paths = ["/var/lib/troupe", "/my $data/it's"].map(|path| quoted(Path::new(path)));
        assert_eq!(paths, ["/var/lib/troupe", r"'/my $data/it'\''s'"]);
    }

    #[test]
    fn columns_line_up_and_hold_only_text() {
        let rows = [["longer".into(), "a\n\u{1b}[0m".into()], ["é".into(), String::new()]];
        assert_eq!(table(["ONE", "TWO"], rows), "ONE      TWO\nlonger   a  [0m\né\n");
    }
}
