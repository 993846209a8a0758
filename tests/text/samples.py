"""A sentence in each of the model's languages, written by a model."""

from vllm_voxtalker.text.cuts.weighing import WORD, weigh_stretch

SENTENCES = {
    "Arabic": "هل ذهبت إلى السوق هذا الصباح؟",
    "Burmese": "ဒီနေ့ ရာသီဥတု အရမ်းကောင်းပါတယ်။",
    "Chinese": "他说：“今天的天气真不错。”",
    "Danish": "Det er f.eks. den 3. maj i morgen.",
    "Dutch": "Ik sprak gisteren met dhr. Jansen over het weer.",
    "English": 'Then Dr. Smith paid 3.50 and said "thanks."',
    "Finnish": "Hän tuli kotiin 6. joulukuuta illalla.",
    "French": "Il a dit à M. Dupont : « Bonjour ! »",
    "German": "Wir kommen z. B. am 3. Oktober bzw. Montag.",
    "Greek": "Πού είναι σήμερα ο κ. Νίκος;",
    "Hebrew": "מזג האוויר יפה מאוד היום.",
    "Hindi": "आज मौसम बहुत अच्छा है।",
    "Indonesian": "Cuaca hari ini sangat cerah.",
    "Italian": "Oggi ho visto il dott. Rossi in centro.",
    "Japanese": "彼は「今日は晴れです。」と言いました。",
    "Khmer": "ថ្ងៃនេះអាកាសធាតុល្អណាស់។",
    "Korean": "오늘은 날씨가 정말 좋습니다.",
    "Lao": "ມື້ນີ້ອາກາດດີຫຼາຍແທ້ເດີ",
    "Malay": "Saya pergi ke pasar pagi tadi.",
    "Norwegian": "Jeg kommer hjem den 17. mai i år.",
    "Polish": "Wczoraj był w domu prof. Kowalski z żoną.",
    "Portuguese": "Ontem falei com o Sr. Silva em Lisboa.",
    "Russian": "Мы живём здесь, т. е. в г. Москве.",
    "Spanish": "¿Ha llegado ya la Sra. García a casa?",
    "Swahili": "Hali ya hewa ni nzuri leo.",
    "Swedish": "Vi köper frukt, t.ex. äpplen och päron.",
    "Tagalog": "Maganda ang panahon ngayong araw.",
    "Thai": "วันนี้อากาศดีมากเลยนะครับ",
    "Turkish": "Bu yıl okulda 2. sınıfa başladı.",
    "Vietnamese": "Hôm nay thời tiết rất đẹp.",
}


def repeated(language, count):
    space = "" if language in ("Chinese", "Japanese") else " "
    return space.join([SENTENCES[language]] * count)


def count_words(text):
    """The word-equivalents in `text`, as `max_words` counts them."""
    return weigh_stretch(text, 0, WORD * len(text)).size[-1] / WORD
